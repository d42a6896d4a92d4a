"""The suite that shows an observer what people were shown. `probe.analyses.people` summarises the answers."""

from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
from scipy import special

from probe.analyses import scoring, wording
from probe.analyses.adapting import as_asked
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli, as_list
from probe.analyses.people import NO_ANSWER, joining, trial_files
from probe.analyses.people.consistency import describe
from probe.analyses.people.result import assemble
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack
from probe.analyses.sections import replies
from probe.console import say
from probe.errors import Unavailable, Unsuitable
from probe.observers import Observer
from probe.observers.prompted import Prompted
from probe.stimuli import FinishedSet, StimulusSet
from probe.stimuli.options import Options
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.sources import cue_conflict
from probe.tasks import Task
lazy from probe.models.model import Model
lazy from probe.models.readouts import imagenet_readout

ANSWERS = ("answers.csv", "answers")
# Trained classifiers name one of an image's two cues over half the time, and guessing does so one time in eight.
LEAST_CUE_RATE = 0.3
EXAMPLES = 6
NO_PEOPLE_NOTE = "None of the named stimuli holds people’s answers.csv, so the cue-conflict images are used."
ASKED_NOTE = "It is asked in words which of the 16 categories a picture shows."
DEFAULT_WORDS_NOTE = (
    "The default wordings were used, since those that were given may be for another task. To use them here, pass "
    "--stimuli cue-conflict."
)


@analysis()
def human(
    model: Observer, stimuli: Stimuli = None, *, trials: int | None = None, **options: Unpack[SetOptions]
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
        measured = measure_same_different(model, answered, trials, held_out)
    else:
        try:
            if isinstance(model, Prompted):
                measured = ask_cue_conflict(model, stimuli, trials, held_out)
            else:
                measured = measure_cue_conflict(model, trials, held_out)
        except Unavailable as error:
            raise (Unsuitable if held_out.lenient else Unavailable)(str(error)) from error
        if any(str(folder).lower() != cue_conflict.NAME for folder in folders):
            measured.notes.append(NO_PEOPLE_NOTE)
    return present(measured, summarise(measured))


class Measured(NamedTuple):
    answers: pd.DataFrame  # the observer's and the people's, as `probe.analyses.people` describes them
    notices: list[str]  # of what the people's files held that was passed over
    notes: list[str]
    sets: list[StimulusSet]  # none for the cue-conflict images
    examples: tuple[Pixels, pd.DataFrame] | None = None  # cue-conflict images, and their trials
    asked: Task | None = None  # if the experiment was put as a question


def measure_same_different(observer: Observer, paths: list[Path], trials: int | None, held_out: HeldOut) -> Measured:
    tables, notices = [], []
    sets: list[StimulusSet] = []
    for path in paths:
        rows, passed_over = joining.read_people(path)
        rows, export = trial_files.identify(rows, path.parent)
        assert export
        people, repeats = joining.join(rows, export.name)
        unseen = export.unseen_by(held_out.seen)
        unseen = unseen.where(unseen.trials["file"].isin(people["trial"]))
        if not len(unseen):
            raise Unsuitable(
                f"{path} answers no test image that is new to {observer.name}. Show people the test split."
            )
        sets.append(held_out.taken(unseen.sample(trials or len(unseen), held_out.seed), export))
        tables += [_answers_beside(people, observer, sets[-1]), people]
        notices += passed_over + repeats
    return Measured(stack(tables), notices, list(held_out.remarks), sets)


def _answers_beside(people: pd.DataFrame, observer: Observer, stimuli: StimulusSet) -> pd.DataFrame:
    scored = scoring.score(observer, stimuli)[0].set_index("file")
    scored["response"] = scored["decision"].map(scoring.LABELS).fillna(NO_ANSWER)
    own = people[people["trial"].isin(scored.index)].drop_duplicates(["condition", "trial"])
    kept = scored.filter(["response", "said"])
    if isinstance(observer, Prompted):
        kept = pd.concat([kept, replies.by_wording(scored, observer)], axis=1)
    given = {str(column): own["trial"].map(values) for column, values in kept.items()}
    return own.assign(observer=observer.name, person=False, tested=True, **given)


def measure_cue_conflict(model: Observer, trials: int | None, held_out: HeldOut) -> Measured:
    if not scoring.is_model(model):
        raise Unsuitable(
            f"{model.name} only answers trials, and the cue-conflict experiment reads ImageNet classes from a model. "
            "Pass a folder of same-different stimuli with people’s answers.csv."
        )
    readout = imagenet_readout.readout_of(model)
    people, notices, images, shown = _cue_conflict_trials(trials, held_out)

    def answers_of(observer: Model, name: str) -> pd.DataFrame:
        say(f"Showing {len(images):,} cue-conflict images to {name}.")
        return shown.assign(observer=name, response=np.array(cue_conflict.CATEGORIES)[readout.decide(observer, images)])

    answers = [answers_of(readout.model, model.name)]
    if readout.before:
        before = f"{readout.before.name} before tuning"
        if not model.ablation:  # or the effect of the ablation would be put down to tuning
            answers[0] = answers[0].assign(tuned_from=before)
        answers.append(answers_of(readout.before, before))
    if not model.ablation or model.head is not None:  # a published readout is in order, whatever an ablation does
        _check_class_order(answers[-1])  # before tuning, since a backbone that forgot its classes is a finding
    return Measured(stack([*answers, people]), notices, [readout.words], [], _examples(images, shown))


def ask_cue_conflict(observer: Prompted, stimuli: Stimuli, trials: int | None, held_out: HeldOut) -> Measured:
    """It chooses among the 16 categories, as the people did."""
    asked = as_asked(observer, cue_conflict.TASK, stimuli)
    people, notices, images, shown = _cue_conflict_trials(trials, held_out)
    say(f"Showing {len(images):,} cue-conflict images to {asked.name}.")
    [answers] = asked.ask([images])
    scored = scoring.with_readings(shown[[]].assign(said=list(answers.texts or ()), **answers.measures), answers)
    responses = replies.in_words(pd.Series(answers.labels, shown.index), asked.task)
    shown = shown.assign(observer=asked.name, response=responses, said=scored["said"])
    own = pd.concat([shown, replies.by_wording(scored, asked)], axis=1)
    notes = [ASKED_NOTE, *([DEFAULT_WORDS_NOTE] if observer.wordings and not asked.uses_own_wordings else [])]
    return Measured(stack([own, people]), notices, notes, [], _examples(images, shown), asked.task)


def _cue_conflict_trials(
    trials: int | None, held_out: HeldOut
) -> tuple[pd.DataFrame, list[str], cue_conflict.Images, pd.DataFrame]:
    """The people's answers and the notices about them, then the images to show, and a row for each."""
    data = held_out.options.get("data")
    rows, _ = trial_files.identify(trial_files.read(cue_conflict.people_files(data)).assign(person=True))
    people, notices = joining.join(rows, cue_conflict.NAME)
    shown = people.drop_duplicates("trial").set_index("trial", drop=False)
    images = cue_conflict.load(sorted(shown.index), data).sample(trials, held_out.seed)
    return people, notices, images, shown.loc[list(images.names)].assign(person=False, tested=True)


def _examples(images: cue_conflict.Images, shown: pd.DataFrame) -> tuple[Pixels, pd.DataFrame] | None:
    conflicts = np.flatnonzero(shown["truth"] != shown["texture"])
    picked = np.random.default_rng(0).permutation(conflicts)[:EXAMPLES]
    return (images.images(picked), shown.iloc[picked]) if len(picked) else None


def _check_class_order(answers: pd.DataFrame) -> None:
    """Weights do not say what their 1,000 outputs mean. In another order, they name categories at random."""
    hits = ((answers["response"] == answers["truth"]) | (answers["response"] == answers["texture"])).sum()
    if special.bdtr(hits, len(answers), LEAST_CUE_RATE) < 1e-3:
        raise Unsuitable(
            f"{answers['observer'].iloc[0]} names an image's shape or texture on only {hits / len(answers):.0%} of "
            "trials, so its 1,000 outputs do not seem to be ImageNet-1k's, in the order of their WordNet ids. "
            "Check the class order and the preprocessing."
        )


class Summary(NamedTuple):
    comparison: Result  # of all the answers, as `consistency` would give it
    unanswered: dict[str, tuple[int, int]]  # by set, the observer's trials without an answer, and all its trials


def summarise(measured: Measured) -> Summary:
    own = measured.answers[measured.answers["tested"]]
    missed = (own["response"] == NO_ANSWER).groupby(own["stimuli"], sort=False)
    unanswered = {str(name): (int(each.sum()), len(each)) for name, each in missed}
    return Summary(assemble(measured.answers, "human", measured.notices), unanswered)


def present(measured: Measured, summary: Summary) -> Result:
    """Adds what only this suite knows to the comparison of the answers."""
    comparison = summary.comparison
    comparison.notes += measured.notes
    comparison.task = measured.asked or comparison.task
    comparison.tables["stimuli"] = stack(map(describe, measured.sets)) if measured.sets else describe(None)

    counts = [f"{missed:,} of {total:,} on {name}" for name, (missed, total) in summary.unanswered.items() if missed]
    if counts:
        comparison.finding += f" {wording.unanswered(counts)}"

    if measured.examples:
        pictures, shown = measured.examples
        captions = [f"{trial.truth} shape, {trial.texture} texture" for trial in shown.itertuples()]
        comparison.add_gallery("Cue-conflict images (Geirhos et al. 2019, CC BY 4.0)", "examples", pictures, captions)
    return comparison
