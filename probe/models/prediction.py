"""`probe.predict`: a model's answers to pictures."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probe.arrays import AnyFloat
from probe.errors import ProbeError
from probe.models.model import Model
from probe.models.readouts.classifier import Classes, as_classifier
from probe.stimuli.pictures.loose import Given, LoosePictures
from probe.tasks import MOST_CHOICES_NAMED, SAME_DIFFERENT, Task

RUNNERS_UP = 4


def predict(model: Model, *pictures: Given, classes: Classes = None) -> pd.DataFrame:
    """One row for each picture, in files, folders, PIL images or arrays: `file`, `margin`, `p_same` and `decision`.

    For another task than same-different: `file`, `p_CHOICE` for each choice, and `decision`. A published classifier
    of many classes gives `file`, `decision` and `p_decision`, then `runner_up_1` and `p_runner_up_1`, and so on.
    `classes` are prompts for CLIP, or the names of a head's outputs.
    """
    if not isinstance(model, Model):
        raise ProbeError(
            f"predict takes a model from probe.load, not a {type(model).__name__}. For another observer's answers, "
            "run the suite generalization on labelled stimuli, and read its trials."
        )
    loose = LoosePictures.of(pictures, model.input_size)
    classifier = as_classifier(model, classes)
    answers, task = classifier.answer(loose), classifier.task
    assert answers.scores is not None
    probabilities = special.softmax(answers.scores, axis=1)
    if classifier.has_published_classes and len(task.choices) > MOST_CHOICES_NAMED:
        return pd.DataFrame({"file": loose.files, **_leaders(task, probabilities)})
    columns = {f"p_{choice}": probabilities[:, label] for label, choice in task.words.items()}
    if task == SAME_DIFFERENT:
        assert answers.margins is not None
        columns = {"margin": answers.margins, "p_same": columns["p_same"]}
    return pd.DataFrame({"file": loose.files, **columns, "decision": np.take(task.choices, answers.labels)})


def _leaders(task: Task, probabilities: AnyFloat) -> dict[str, Any]:
    ranked = np.argsort(-probabilities, axis=1, kind="stable")
    columns: dict[str, Any] = {}
    for place, name in enumerate(["decision", *(f"runner_up_{number + 1}" for number in range(RUNNERS_UP))]):
        labels = ranked[:, place]
        columns |= {name: np.take(task.choices, labels), f"p_{name}": probabilities[np.arange(len(labels)), labels]}
    return columns
