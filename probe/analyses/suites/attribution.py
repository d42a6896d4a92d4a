"""Which parts of the picture support the answer, and which methods of saying so can be trusted?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import scoring, selection, wording
from probe.analyses.charts import Chart, Curve, Curves, Dots
from probe.analyses.held_out import SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.scoring import LABELS
from probe.analyses.wording import listing, percent
from probe.errors import ProbeError
from probe.stats.evidence import ranks_pairs, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Units, difference, mean, ratio, share
from probe.stimuli import StimulusSet

if TYPE_CHECKING:
    from probe.models.model import Model

METHODS = {
    "integrated_gradients": "Integrated gradients",
    "saliency": "Saliency",
    "occlusion": "Occlusion",
    "grad_cam": "Grad-CAM",
    "gradient_rollout": "Gradient rollout",
}
ORDERS = METHODS | {"ink": "Ink order", "random": "Random order"}
CURVES = ("deletion", "insertion")
MOST_INCOMPLETE, MOST_ALIKE = 0.1, 0.5
SHUFFLED_TRIALS, EXAMPLES = 12, 4

METHOD = [
    "Every method explains the margin, signed so that more supports the model’s own answer, and is summed over "
    "patches (or a 14 × 14 grid). Grad-CAM reads the input of a ViT’s last block, or a CNN’s last feature map. "
    "Gradient rollout is that of Chefer, Gur and Wolf (2021); the others are Captum’s.",
    "To remove a cell is to fill it with the picture’s median colour. On a plain canvas, occlusion therefore lies "
    "wholly on the objects by construction. Deletion removes the cells in a map’s order, 1/64 of them, then 1/32, up "
    "to a half; insertion keeps only those. Each is the mean probability of the model’s answer, and faithfulness is "
    "insertion minus deletion. The ink order takes cells by how much of them an object covers, and knows nothing of "
    "the model.",
    "A map is trusted if it passes three checks. It is reliably more faithful than both orders. Its rank "
    "correlation, over the objects’ cells, with the map of a model with shuffled weights is reliably below "
    f"{MOST_ALIKE} (Adebayo et al., 2018). And integrated gradients add up: their total error is under "
    f"{MOST_INCOMPLETE:.0%} of the total change of the margin.",
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["head"])
def attribution(
    model: "Model",
    stimuli: Stimuli = None,
    *,
    trials: int = 40,
    steps: int = 64,
    baseline: int = 128,
    **options: Unpack[SetOptions],
) -> Result:
    """Five attribution methods, each with the checks that say whether to trust it.

    Integrated gradients take `steps` gradients, from a plain picture of the grey level `baseline`.
    """
    from probe.interpret import attribution as measure

    if steps < 4 or not 0 <= baseline <= 255:
        raise ProbeError(f"Attribution needs at least 4 steps and a baseline in 0..255, not {steps} and {baseline}.")
    held_out = selection.with_boxes(model, stimuli, trials, options)
    tests = []
    for each in held_out.sets:
        each.prepare()
        scored, few = scoring.score(model, each)[0], selection.some(each, SHUFFLED_TRIALS, held_out.seed)
        found = measure.explain(model, each, scored["margin"].to_numpy(), steps, baseline)
        shuffled = measure.explain_shuffled(model, few, scored["margin"][few.trials.index].to_numpy(), steps, baseline)
        tests.append(_Test(each, scored, found, shuffled, scored.index.isin(few.trials.index)))

    result = Result(
        title="Attribution",
        finding=f"For {model.name}, {'; '.join(test.verdict() for test in tests)}.",
        details=[line for test in tests for line in test.in_words()],
        summary=stack(frame for test in tests for frame in test.summary(measure.SHARES_OF_CELLS)),
        trials=stack(table for test in tests for table in test.tables),
        method=METHOD,
        notes=[
            f"Integrated gradients take {steps} steps from a plain picture of grey level {baseline}, placed where the "
            "margin changes. They are zero wherever the picture has that level."
        ],
        skipped=held_out.skipped,
        labels=ORDERS,
        charts=[chart for test in tests for chart in test.charts(measure.SHARES_OF_CELLS)],
        tables={"stimuli": held_out.table()},
    )
    for number, test in enumerate(tests):
        test.illustrate(result, number, held_out.seed)
    return result


@dataclass
class _Test:
    stimuli: StimulusSet
    scored: pd.DataFrame
    found: dict[str, NDArray[Any]]
    shuffled: dict[str, NDArray[Any]]
    was_shuffled: NDArray[np.bool_]

    def __post_init__(self) -> None:
        self.name, self.units, self.every = self.stimuli.name, Units(self.scored), np.ones(len(self.scored), bool)
        self.methods = [name for name in METHODS if name in self.shuffled]
        self.orders = [name for name in ORDERS if f"curves_{name}" in self.found]
        self.tables: list[pd.DataFrame] = []
        self.estimates = {name: self._measure(name) for name in self.orders}

    def _measure(self, name: str) -> dict[str, Estimate]:
        units, every = self.units, self.every
        deletion, insertion = self.found[f"curves_{name}"].mean(axis=2, dtype=float).T
        columns = {"deletion": deletion, "insertion": insertion}
        estimates = {"faithfulness": difference(units, insertion, deletion, every)}
        estimates |= {metric: share(units, values, every) for metric, values in columns.items()}
        if name in METHODS:
            maps, on_object = self.found[f"map_{name}"].astype(float), self.found["map_ink"] > 0
            for control in ("ink", "random"):
                its_deletion, its_insertion = self.found[f"curves_{control}"].mean(axis=2, dtype=float).T
                estimates[f"over_{control}"] = mean(units, insertion - deletion - (its_insertion - its_deletion), every)
            mass = abs(maps).sum(axis=(1, 2))
            columns["on_objects"] = (abs(maps) * on_object).sum(axis=(1, 2)) / np.where(mass > 0, mass, np.nan)
            columns["like_shuffled"] = np.full(len(maps), np.nan)
            compared = zip(maps[self.was_shuffled], self.shuffled[name], on_object[self.was_shuffled], strict=True)
            columns["like_shuffled"][self.was_shuffled] = [_likeness(a[cells], b[cells]) for a, b, cells in compared]
            if (rows := mass > 0).any():
                estimates["on_objects"] = share(units, columns["on_objects"].clip(0, 1), rows)
            if (rows := np.isfinite(columns["like_shuffled"])).sum() > 1:
                estimates["like_shuffled"] = mean(units, columns["like_shuffled"], rows).within(-1, 1)
            if name == "integrated_gradients" and (gaps := self.found["gap"]).any():
                columns |= {"gap": gaps.astype(float), "error": maps.sum(axis=(1, 2)) - gaps}
                estimates["completeness_error"] = ratio(units, abs(columns["error"]), abs(gaps), every).within(
                    0, np.inf
                )
        elif name == "random":  # what a flat map would put on the objects
            estimates["on_objects"] = share(units, (self.found["map_ink"] > 0).mean(axis=(1, 2)), every)
        self.tables.append(self.scored.assign(condition=name, **columns))
        return estimates

    def doubts(self, name: str) -> Iterator[str]:
        found = self.estimates[name]
        if "on_objects" not in found:
            yield "its maps are empty"
            return
        if not reliably_above(found["over_random"], 0, len(self.methods)):
            yield "it is not reliably more faithful than a random order"
        elif not reliably_above(found["over_ink"], 0, len(self.methods)):
            yield "it is not reliably more faithful than the ink order"
        if not (likeness := found.get("like_shuffled")) or not reliably_below(likeness, MOST_ALIKE):
            yield "it is not reliably unlike the map of shuffled weights"
        if (error := found.get("completeness_error")) and error.value >= MOST_INCOMPLETE:
            yield "it does not add up to the change of the margin"

    def verdict(self) -> str:
        passing = [name for name in self.methods if not any(self.doubts(name))]
        over_random = {name: self.estimates[name]["over_random"] for name in self.methods}
        return _verdict(self.name, passing, over_random, ranks_pairs(scoring.measure(self.scored)))

    def in_words(self) -> Iterator[str]:
        for name in self.methods:
            found, doubts = self.estimates[name], list(self.doubts(name))
            words = f"{self.name}, {_in_a_sentence(name)}: {listing(doubts) or 'it passes every check'}."
            words += f" Its faithfulness differs from the ink order’s by {wording.points(found['over_ink'])}."
            if error := found.get("completeness_error"):
                words += f" Its completeness error is {percent(error)}."
            yield words

    def summary(self, shares: NDArray[Any]) -> Iterator[pd.DataFrame]:
        yield from (summary_rows(self.name, *item) for item in self.estimates.items())
        for name in self.orders:
            for step, (condition, _) in enumerate(_points(name, shares)):
                curves = zip(CURVES, self.found[f"curves_{name}"][..., step].T, strict=True)
                yield summary_rows(
                    self.name, condition, {f"after_{key}": share(self.units, each, self.every) for key, each in curves}
                )

    def charts(self, shares: NDArray[Any]) -> Iterator[Chart]:
        caption = "Lines are 95% intervals. A faithful map has a high insertion score and a low deletion score."
        rows = tuple((self.name, name, ORDERS[name]) for name in self.orders)
        yield Dots(self.name, (("insertion", "Insertion"), ("deletion", "Deletion")), rows, caption=caption)
        for key in CURVES:
            curves = tuple(
                Curve(ORDERS[name], self.name, _points(name, shares), f"after_{key}") for name in self.orders
            )
            caption = "The probability of the model’s answer, as cells are removed or put back in each order."
            yield Curves(f"{self.name}: {key}", "Cells (%)", curves, caption, floor=0, y_label="Probability")

    def illustrate(self, result: Result, number: int, seed: int) -> None:
        result.arrays |= {f"{name}_{number}": self.found[f"map_{name}"] for name in self.methods}
        shown = selection.some(self.stimuli, EXAMPLES, seed).trials.index
        for row in np.flatnonzero(self.scored.index.isin(shown)).tolist():
            trial, maps = self.scored.iloc[row], np.array([self.found[f"map_{name}"][row] for name in self.methods])
            result.add_gallery(
                f"{self.name}: a “{LABELS[trial['label']]}” pair, answered “{LABELS[trial['decision']]}” "
                f"(margin {trial['margin']:+.1f}). Orange supports the answer, and blue opposes it.",
                f"example_{number}_{row}",
                self.stimuli.images([row] * len(maps)),
                [METHODS[name] + " (not trusted)" * any(self.doubts(name)) for name in self.methods],
                maps,
            )


def _verdict(stimuli: str, passing: list[str], over_random: dict[str, Estimate], does_the_task: bool) -> str:
    if not does_the_task:
        return (
            f"the margins are not shown to rank the pairs of {stimuli} above chance, so no map there explains a "
            "same-different judgement"
        )
    if passing:
        others = ", and not the other maps" if len(passing) < len(over_random) else ""
        return f"trust {listing([*map(_in_a_sentence, passing)])} on {stimuli}{others}"
    words = f"no method passes all its checks on {stimuli}, so trust none of the maps to say which parts matter"
    beating = [_in_a_sentence(name) for name, lead in over_random.items() if reliably_above(lead, 0, len(over_random))]
    return f"{words}, though a random order is beaten by {listing(beating)}" if beating else words


def _points(name: str, shares: NDArray[Any]) -> tuple[tuple[str, float], ...]:
    return tuple((f"{name}_1_in_{1 / each:.0f}", 100 * each) for each in shares.tolist())


def _in_a_sentence(name: str) -> str:
    return METHODS[name] if name == "grad_cam" else METHODS[name].lower()


def _likeness(own: NDArray[Any], shuffled: NDArray[Any]) -> float:
    """Spearman's correlation of the magnitudes. A flat map cannot be tested, and resembles no other."""
    ranks = pd.DataFrame({"own": abs(own), "shuffled": abs(shuffled)}).rank()
    varies = ranks.nunique() > 1
    return float(np.corrcoef(ranks.T)[0, 1]) if varies.all() else 0.0 if varies["own"] else np.nan
