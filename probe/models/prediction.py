"""`probe.predict`: a model's answers to pictures."""

import numpy as np
import pandas as pd
from scipy import special

from probe.errors import ProbeError
from probe.models.model import Model
from probe.stimuli.pictures.loose import Given, LoosePictures
from probe.tasks import SAME_DIFFERENT


def predict(model: Model, *pictures: Given) -> pd.DataFrame:
    """One row for each picture, in files, folders, PIL images or arrays: `file`, `margin`, `p_same` and `decision`.

    For another task than same-different: `file`, `p_CHOICE` for each choice, and `decision`.
    """
    if not isinstance(model, Model):
        raise ProbeError(
            f"predict takes a model from probe.load, not a {type(model).__name__}. For another observer's answers, "
            "run the suite generalization on labelled stimuli, and read its trials."
        )
    loose = LoosePictures.of(pictures, model.input_size)
    answers, task = model.answer(loose), model.task
    assert answers.scores is not None
    probabilities = special.softmax(answers.scores, axis=1)
    columns = {f"p_{choice}": probabilities[:, label] for label, choice in task.words.items()}
    if task == SAME_DIFFERENT:
        assert answers.margins is not None
        columns = {"margin": answers.margins, "p_same": columns["p_same"]}
    return pd.DataFrame({"file": loose.files, **columns, "decision": np.take(task.choices, answers.labels)})
