"""The paper's account of its failures (A.1.2): the model answers "same" when two objects' embeddings are close."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import scoring, wording
from probe.analyses.charts import Chart, Scatter
from probe.analyses.result import stack
from probe.errors import Unsuitable
from probe.stats import cosines
from probe.stats.evidence import CHANCE, reliably_above
from probe.stats.folds import best_threshold, thresholds_from_other_objects
from probe.stats.intervals import Estimate, Units, auc, difference, mean, share, weighted_sum
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.pixels import WHITE, Pixels

if TYPE_CHECKING:
    from probe.models.model import Model

FAILING_AUC = 0.9
LEAST_SETS = 4
CONDITION, POOLED = "threshold_account", "all sets"

METHOD = (
    "For the threshold account, each object of a trial is embedded alone, where it stood. Across sets, a set fails if "
    f"its AUC is below {FAILING_AUC}; that is predicted from the mean cosine between its different objects, with a "
    "threshold fitted on the other sets. Across trials, one threshold on the two objects’ cosine, fitted on other "
    "objects, predicts the model’s own answer. The set and the true label predict most answers too, so the telling "
    "figures are the gain over them, and the AUC with which the cosine finds the false “same” answers within a set."
)


@dataclass
class Account:
    trials: pd.DataFrame
    estimates: dict[tuple[str, str], dict[str, Estimate]] = field(default_factory=dict)
    charts: list[Chart] = field(default_factory=list)
    across_sets: str = ""
    across_trials: str = ""

    @classmethod
    def test(cls, model: "Model", sets: Sequence[StimulusSet], layer: str) -> "Account":
        measured = {stimuli.name: _measure(model, stimuli, layer) for stimuli in sets}
        account = cls(stack(table for table, _ in measured.values()).assign(condition=CONDITION))
        account.estimates = {(name, CONDITION): metrics for name, (_, metrics) in measured.items()}
        account.estimates[POOLED, CONDITION] = account._across_trials() | account._across_sets(list(measured))
        return account

    def _across_trials(self) -> dict[str, Estimate]:
        table = self.trials
        ids = pd.DataFrame({f"object_{slot}": table.get(f"object_{slot}", np.nan) for slot in "ab"}, index=table.index)
        ids = ids.apply(lambda column: column.fillna(table["stimuli"] + table["trial"]))
        thresholds = thresholds_from_other_objects(ids, table["cosine"], table["decision"])
        units, rows = Units(ids), ~np.isnan(thresholds)
        if table["decision"].nunique() < 2 or not rows.any():
            self.across_trials = "Across trials there is nothing to predict: the answers are all alike, or too few."
            return {}
        agrees = (table["cosine"] > thresholds) == table["decision"]
        # Sets differ in both similarity and errors, so only what holds within them adds to the test across sets.
        by_label, error_aucs, errors = pd.Series(np.nan, table.index), [], []
        for _, part in table.groupby("stimuli"):
            cuts = thresholds_from_other_objects(ids.loc[part.index], part["label"], part["decision"])
            by_label[part.index] = np.asarray((part["label"] > np.nan_to_num(cuts, nan=0.5)) == part["decision"], float)
            different = table.index.isin(part.index) & (table["label"] == 0)
            fooled, right = (np.asarray(different & (table["decision"] == answer)) for answer in (1, 0))
            if fooled.any() and right.any():
                error_aucs.append(auc(units, table["cosine"].to_numpy(), fooled, right))
                errors.append(fooled.sum() * right.sum())
        metrics = {
            "agreement": share(units, agrees, rows),
            "gain_over_label": difference(units, agrees, by_label, rows),
        }
        if errors:
            metrics["error_auc"] = weighted_sum(error_aucs, np.divide(errors, sum(errors))).within(0, 1)
        self.across_trials = _trials_in_words(metrics)
        return metrics

    def _across_sets(self, names: list[str]) -> dict[str, Estimate]:
        similarity, ranking = (
            np.array([self.estimates[name, CONDITION][metric].value for name in names])
            for metric in ("object_cosine", "auc")
        )
        fails = ranking < FAILING_AUC
        metrics, cut = {}, None
        if len(names) >= LEAST_SETS and 0 < fails.sum() < len(names):
            others, every = ~np.eye(len(names), dtype=bool), np.ones(len(names), bool)
            cuts = [best_threshold(similarity[rest], fails[rest]) for rest in others]
            predicted = share(Units(pd.DataFrame({"trial": names})), (similarity > cuts) == fails, every)
            guessed = max(fails.sum(), (~fails).sum())
            if holds := reliably_above(predicted, guessed / len(names)):
                cut = best_threshold(similarity, fails)
            metrics["sets_predicted"] = predicted
            self.across_sets = _sets_in_words(predicted, guessed, holds)
        else:
            self.across_sets = (
                f"Across sets the account cannot be tested: it needs {LEAST_SETS} sets, with failures and successes, "
                f"and the measured AUC is below {FAILING_AUC} on {fails.sum()} of these {len(names)}."
            )
        points = tuple(zip(names, similarity.tolist(), ranking.tolist(), strict=True))
        caption = "Each point is a set. Where a similarity reliably divides the failures from the rest, it is dashed."
        labels = "Similarity and failure", "Mean cosine between different objects", "AUC"
        self.charts.append(Scatter(*labels, points, cut, caption))
        return metrics


def _sets_in_words(predicted: Estimate, guessed: int, holds: bool) -> str:
    verdict = "predicts success or failure" if holds else "does not reliably predict success or failure"
    return (
        f"Across sets, the objects’ similarity {verdict}: it is right on {predicted.value * predicted.n:.0f} of "
        f"{predicted.n} left-out sets, and always guessing the commoner outcome would get {guessed}."
    )


def _trials_in_words(metrics: dict[str, Estimate]) -> str:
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


def check(stimuli: StimulusSet) -> None:
    if not stimuli.has_tiles:
        raise Unsuitable("It shows each object alone on white, which a rendered scene does not allow.")
    if stimuli.boxes.shape[1] != 2 or stimuli.trials["label"].nunique() < 2:
        raise Unsuitable('It needs pairs of objects, both "same" and "different".')


class _Alone:
    """Each trial twice: with only object a left, and then with only object b."""

    def __init__(self, stimuli: StimulusSet) -> None:
        self.stimuli = stimuli

    def __len__(self) -> int:
        return 2 * len(self.stimuli)

    def images(self, rows: NDArray[np.intp]) -> Pixels:
        kept, trials = np.divmod(rows, len(self.stimuli))
        images = self.stimuli.images(trials)
        for image, (x, y, width, height) in zip(images, self.stimuli.boxes[trials, 1 - kept], strict=True):
            image[y : y + height, x : x + width] = WHITE
        return images


def _measure(model: "Model", stimuli: StimulusSet, layer: str) -> tuple[pd.DataFrame, dict[str, Estimate]]:
    [table] = scoring.score(model, stimuli)
    embeddings = cosines.unit(model.embeddings(_Alone(stimuli), layer))
    table["cosine"] = np.einsum("ij,ij->i", *np.split(embeddings.astype(float), 2))
    metrics = scoring.measure(table)

    # Without ids, all that is known is that a "same" trial shows one object.
    fallback = {"a": table["trial"], "b": table["trial"] + table["label"].map({1: "", 0: "/other"})}
    ids = pd.concat([table.get(f"object_{slot}", fallback[slot]) for slot in "ab"], ignore_index=True)
    forms = pd.concat([table.get(f"transform_{slot}", table["stimuli"]) for slot in "ab"], ignore_index=True)
    values = cosines.contributions(embeddings, ids + "/" + forms)
    similarity = mean(Units(pd.DataFrame({"object_a": ids})), values, np.ones(len(ids), bool))
    return table, {"object_cosine": similarity, "accuracy": metrics["accuracy"], "auc": metrics["auc"]}
