"""The paper's account of its failures (A.1.2): the model answers "same" when two objects' embeddings are close."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring, wording
from probe.analyses.charts import Scatter
from probe.analyses.result import stack
from probe.analyses.sections.lone_objects import LoneObjects
from probe.arrays import Float32, Float64, Mask
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.stats import cosines
from probe.stats.evidence import CHANCE, reliably_above
from probe.stats.folds import best_threshold, thresholds_from_other_objects
from probe.stats.intervals import Estimate, Units, auc, difference, mean, share, weighted_sum
from probe.stimuli import StimulusSet
from probe.tasks import DIFFERENT, SAME
lazy from probe.models.model import Model

FAILING_AUC = 0.9
LEAST_SETS = 4
CONDITION, POOLED = "threshold_account", "all sets"

METRICS = {
    "object_cosine": Metric("Cosine of objects", "The mean cosine between different objects, each alone.", decimals=3),
    "agreement": Metric("Agreement", "The share of answers that a threshold on the two objects’ cosine predicts.", "%"),
    "gain_over_label": Metric(
        "Gain over the label", "The agreement, minus the share of answers that the set and the label predict.", "points"
    ),
    "error_auc": Metric(
        "AUC for errors",
        "The chance that a false “same” answer has a higher cosine than a right “different” one in the same set.",
        decimals=3,
    ),
    "sets_predicted": Metric(
        "Sets predicted", "The share of left-out sets whose success or failure their objects’ cosine predicts.", "%"
    ),
}
METHOD = (
    "For the threshold account, each object of a trial is embedded alone, where it stood. Across sets, a set fails if "
    f"its AUC is below {FAILING_AUC}; that is predicted from the mean cosine between its different objects, with a "
    "threshold fitted on the other sets. Across trials, one threshold on the two objects’ cosine, fitted on other "
    "objects, predicts the model’s own answer. The set and the true label predict most answers too, so the telling "
    "figures are the gain over them, and the AUC with which the cosine finds the false “same” answers within a set."
)


class MeasuredSet(NamedTuple):
    trials: pd.DataFrame  # scored, with the `cosine` of each trial's two objects
    objects: pd.DataFrame  # a row for each object of each trial: its id and its `cosine_term`


Measurement = dict[str, MeasuredSet]


class Summary(NamedTuple):
    estimates: dict[tuple[str, str], dict[str, Estimate]]  # by set and condition; the last set is POOLED
    sets: pd.DataFrame  # by name: `object_cosine`, `auc`, and whether it `fails`
    dividing_cosine: float | None  # between the sets that fail and the rest, if one reliably divides them


def check(stimuli: StimulusSet) -> None:
    if not stimuli.has_tiles:
        raise Unsuitable("It shows each object alone on white, which a rendered scene does not allow.")
    if stimuli.boxes.shape[1] != 2 or stimuli.trials["label"].nunique() < 2:
        raise Unsuitable('It needs pairs of objects, both "same" and "different".')


def measure(model: Model, objects: LoneObjects, embeddings: Float32) -> MeasuredSet:
    """`objects` are all those of a set, and `embeddings` are theirs."""
    [table] = scoring.score(model, objects.stimuli)
    embeddings = cosines.unit(embeddings)
    first, second = np.split(embeddings.astype(float), 2)
    table = table.assign(cosine=np.einsum("ij,ij->i", first, second), condition=CONDITION)
    terms = cosines.contributions(embeddings, objects.shown["form"])
    return MeasuredSet(table, pd.DataFrame({"object_a": objects.shown["object"], "cosine_term": terms}))


def summarise(measured: Measurement) -> Summary:
    by_set = {name: _of_one_set(each) for name, each in measured.items()}
    cosine = np.array([metrics["object_cosine"].value for metrics in by_set.values()])
    ranking = np.array([metrics["auc"].value for metrics in by_set.values()])
    fails = ranking < FAILING_AUC

    pooled, dividing_cosine = _across_trials(stack(each.trials for each in measured.values())), None
    if len(by_set) >= LEAST_SETS and fails.any() and not fails.all():
        pooled["sets_predicted"] = _sets_predicted(list(by_set), cosine, fails)
        if reliably_above(pooled["sets_predicted"], _right_by_guessing(fails) / len(fails)):
            dividing_cosine = best_threshold(cosine, fails)

    estimates = {(name, CONDITION): metrics for name, metrics in (by_set | {POOLED: pooled}).items()}
    sets = pd.DataFrame({"object_cosine": cosine, "auc": ranking, "fails": fails}, index=list(by_set))
    return Summary(estimates, sets, dividing_cosine)


def _of_one_set(measured: MeasuredSet) -> dict[str, Estimate]:
    objects, metrics = measured.objects, scoring.measure(measured.trials)
    cosine = mean(Units(objects), objects["cosine_term"], np.ones(len(objects), bool))
    return {"object_cosine": cosine, "accuracy": metrics["accuracy"], "auc": metrics["auc"]}


def _sets_predicted(names: list[str], cosine: Float64, fails: Mask) -> Estimate:
    """Each by a threshold that is fitted on the others."""
    cuts = [best_threshold(cosine[others], fails[others]) for others in ~np.eye(len(names), dtype=bool)]
    return share(Units(pd.DataFrame({"trial": names})), (cosine > cuts) == fails, np.ones(len(names), bool))


def _right_by_guessing(fails: Mask) -> int:
    return int(max(fails.sum(), (~fails).sum()))


def _across_trials(table: pd.DataFrame) -> dict[str, Estimate]:
    """Empty if there is nothing to predict."""
    image = table["stimuli"] + table["trial"]  # stands for objects that are unknown
    ids = pd.DataFrame({column: table.get(column, image).fillna(image) for column in ("object_a", "object_b")})
    thresholds = thresholds_from_other_objects(ids, table["cosine"], table["decision"])
    units, rows = Units(ids), ~np.isnan(thresholds)
    if table["decision"].nunique() < 2 or not rows.any():
        return {}
    agrees = (table["cosine"] > thresholds) == table["decision"]
    # Sets differ in both similarity and errors, so only what holds within them adds to the test across sets.
    metrics = {
        "agreement": share(units, agrees, rows),
        "gain_over_label": difference(units, agrees, _label_agrees(table, ids), rows),
    }
    if error_auc := _error_auc(table, units):
        metrics["error_auc"] = error_auc
    return metrics


def _label_agrees(table: pd.DataFrame, ids: pd.DataFrame) -> Mask:
    """Whether each answer is the one that its set and its label predict, from the trials of other objects."""
    agrees = np.zeros(len(table), bool)
    for name, part in table.groupby("stimuli"):
        cuts = thresholds_from_other_objects(ids.loc[part.index], part["label"], part["decision"])
        predicted = part["label"] > np.nan_to_num(cuts, nan=0.5)
        agrees[table["stimuli"] == name] = predicted == part["decision"]
    return agrees


def _error_auc(table: pd.DataFrame, units: Units) -> Estimate | None:
    """Within each set, weighted by its number of comparisons. None if no set has both errors and right answers."""
    aucs, comparisons = [], []
    for name in sorted(set(table["stimuli"])):
        different = (table["stimuli"] == name) & (table["label"] == DIFFERENT)
        fooled = np.asarray(different & (table["decision"] == SAME))
        right = np.asarray(different & (table["decision"] == DIFFERENT))
        if fooled.any() and right.any():
            aucs.append(auc(units, table["cosine"].to_numpy(), fooled, right))
            comparisons.append(fooled.sum() * right.sum())
    return weighted_sum(aucs, np.divide(comparisons, sum(comparisons))).within(0, 1) if aucs else None


def present(summary: Summary) -> tuple[list[str], Scatter]:
    """A paragraph for the test across sets, one for that across trials, and the chart of the sets."""
    sets = summary.sets
    chart = Scatter(
        "Similarity and failure",
        "Mean cosine between different objects",
        "AUC",
        tuple(zip(sets.index, sets["object_cosine"].tolist(), sets["auc"].tolist(), strict=True)),
        summary.dividing_cosine,
        "Each point is a set. Where a similarity reliably divides the failures from the rest, it is dashed.",
    )
    return [_sets_in_words(summary), _trials_in_words(summary.estimates[POOLED, CONDITION])], chart


def _sets_in_words(summary: Summary) -> str:
    fails = summary.sets["fails"].to_numpy()
    if not (predicted := summary.estimates[POOLED, CONDITION].get("sets_predicted")):
        return (
            f"Across sets the account cannot be tested: it needs {LEAST_SETS} sets, with failures and successes, "
            f"and the measured AUC is below {FAILING_AUC} on {fails.sum()} of these {len(fails)}."
        )
    verdict = "does not reliably predict" if summary.dividing_cosine is None else "predicts"
    return (
        f"Across sets, the objects’ similarity {verdict} success or failure: it is right on "
        f"{predicted.value * predicted.n:.0f} of {predicted.n} left-out sets, and always guessing the commoner outcome "
        f"would get {_right_by_guessing(fails)}."
    )


def _trials_in_words(metrics: dict[str, Estimate]) -> str:
    if "agreement" not in metrics:
        return "Across trials there is nothing to predict: the answers are all alike, or too few."
    gain = metrics["gain_over_label"]
    verdict = "predicts the answers better" if reliably_above(gain, 0) else "does not reliably predict them better"
    words = (
        f"Across trials, a threshold on the two objects’ cosine agrees with {wording.percent(metrics['agreement'])} of "
        f"the answers. It {verdict} than the set and the label do: the difference is {wording.points(gain)}."
    )
    if not (errors := metrics.get("error_auc")):
        return words
    finds = "finds" if reliably_above(errors, CHANCE) else "does not reliably find"
    return f"{words} Within sets, it {finds} the false “same” answers, with AUC {wording.number(errors)}."
