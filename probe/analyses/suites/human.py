"""The suite that shows a model what people were shown."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
from scipy import special

from probe.analyses import scoring
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli, as_list
from probe.analyses.people import joining, trial_files
from probe.analyses.people.consistency import describe
from probe.analyses.people.result import assemble
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack
from probe.console import say
from probe.errors import Unavailable, Unsuitable
from probe.stimuli import FinishedSet
from probe.stimuli.options import Options
from probe.stimuli.sources import cue_conflict

if TYPE_CHECKING:
    from probe.models.model import Model

ANSWERS = ("answers.csv", "answers")
# Trained classifiers name one of an image's two cues over half the time, and guessing does so one time in eight.
LEAST_CUE_RATE = 0.3
EXAMPLES = 6


@analysis()
def human(
    model: "Model", stimuli: Stimuli = None, *, trials: int | None = None, **options: Unpack[SetOptions]
) -> Result:
    """Whether it makes the errors that people make, and its shape bias. It needs the cue-conflict data (136 MB).

    It runs the cue-conflict experiment, unless some of `stimuli` are folders with people's `answers.csv`.
    """
    held_out = HeldOut.of(model, options)
    Options(trials=trials, seed=held_out.seed)  # refuses what is out of range
    folders = [source.folder if isinstance(source, FinishedSet) else source for source in as_list(stimuli)]
    answered = [
        path
        for folder in folders
        if isinstance(folder, str | Path)
        for name in ANSWERS
        if (path := Path(folder, name)).exists()
    ]
    if answered:
        return _same_different(model, answered, trials, held_out)
    try:
        result = _cue_conflict(model, trials, held_out)
    except Unavailable as error:
        raise (Unsuitable if held_out.lenient else Unavailable)(str(error)) from error
    if any(str(folder).lower() != cue_conflict.NAME for folder in folders):
        result.notes.append(
            "None of the named stimuli holds people’s answers.csv, so the cue-conflict images are used."
        )
    return result


def _cue_conflict(model: "Model", trials: int | None, held_out: HeldOut) -> Result:
    from probe.models.readouts import imagenet_readout

    readout, data = imagenet_readout.readout_of(model), held_out.options.get("data")
    rows, _ = trial_files.identify(trial_files.read(cue_conflict.people_files(data)).assign(person=True))
    people, notices = joining.join(rows, cue_conflict.NAME)
    shown = people.drop_duplicates("trial").set_index("trial", drop=False)
    images = cue_conflict.load(sorted(shown.index), data).sample(trials, held_out.seed)
    shown = shown.loc[list(images.names)].assign(person=False, tested=True)

    def answers_of(observer: "Model", name: str) -> pd.DataFrame:
        say(f"Showing {len(images):,} cue-conflict images to {name}.")
        return shown.assign(observer=name, response=np.array(cue_conflict.CATEGORIES)[readout.decide(observer, images)])

    answers = [answers_of(readout.model, model.name)]
    if readout.before:
        before = f"{readout.before.name} before tuning"
        answers = [answers[0].assign(tuned_from=before), answers_of(readout.before, before)]
    _check_class_order(answers[-1])  # before tuning, since a backbone that forgot its classes is a finding
    result = assemble(stack([*answers, people]), "human", notices)
    result.notes.append(readout.words)
    result.tables["stimuli"] = describe(None)
    examples = np.flatnonzero(shown["truth"] != shown["texture"])
    examples = np.random.default_rng(0).permutation(examples)[:EXAMPLES]
    captions = [
        f"{shape} shape, {texture} texture" for shape, texture in shown[["truth", "texture"]].to_numpy()[examples]
    ]
    if captions:
        result.add_gallery(
            "Cue-conflict images (Geirhos et al. 2019, CC BY 4.0)", "examples", images.images(examples), captions
        )
    return result


def _check_class_order(answers: pd.DataFrame) -> None:
    """Weights do not say what their 1,000 outputs mean. In another order, they name categories at random."""
    hits = ((answers["response"] == answers["truth"]) | (answers["response"] == answers["texture"])).sum()
    if special.bdtr(hits, len(answers), LEAST_CUE_RATE) < 1e-3:
        raise Unsuitable(
            f"{answers['observer'].iloc[0]} names an image's shape or texture on only {hits / len(answers):.0%} of "
            "trials, so its 1,000 outputs do not seem to be ImageNet-1k's, in the order of their WordNet ids. "
            "Check the class order and the preprocessing."
        )


def _same_different(model: "Model", paths: list[Path], trials: int | None, held_out: HeldOut) -> Result:
    tables, notices, sets = [], [], []
    for path in paths:
        rows, passed_over = joining.read_people(path)
        rows, export = trial_files.identify(rows, path.parent)
        assert export
        people, repeats = joining.join(rows, export.name)
        unseen = export.unseen_by(held_out.seen)
        unseen = unseen.where(unseen.trials["file"].isin(people["trial"]))
        if not len(unseen):
            raise Unsuitable(f"{path} answers no test image that is new to {model.name}. Show people the test split.")
        sets.append(unseen.sample(trials or len(unseen), held_out.seed))
        responses = scoring.score(model, sets[-1])[0].set_index("file")["decision"].map(scoring.LABELS)
        own = people[people["trial"].isin(responses.index)].drop_duplicates(["condition", "trial"])
        tables += [
            own.assign(observer=model.name, person=False, tested=True, response=own["trial"].map(responses)),
            people,
        ]
        notices += passed_over + repeats
    result = assemble(stack(tables), "human", notices)
    result.tables["stimuli"] = stack(map(describe, sets))
    result.notes += held_out.remarks
    return result
