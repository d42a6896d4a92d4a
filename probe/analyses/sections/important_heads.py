"""Finding the heads that carry the answer, and taking them out."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import scoring
from probe.analyses.charts import ACCURACY_AND_AUC, Chart, Dots, HeadGrid
from probe.analyses.result import head_name
from probe.analyses.sections.patching_effects import TOWARDS_SOURCE, Effects
from probe.analyses.wording import listing, number, percent, points
from probe.arrays import Arrays
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance, ranks_pairs, reliably_above, reliably_below
from probe.stats.intervals import Estimate, difference, share
from probe.stimuli import StimulusSet

if TYPE_CHECKING:
    from probe.models.model import Model

TOP, CONFIRMED, DRAWS = 10, 24, 5
NEGLIGIBLE = 0.01  # of the gap
ABLATION_METRICS = ("accuracy", "auc", "p_same")

Head = tuple[int, int]


def rank_heads(model: "Model", different: StimulusSet, same: StimulusSet) -> tuple[list[Head], Arrays, Arrays]:
    """The candidates from the strongest down, every head's estimate, and the candidates' exact margins."""
    from probe.interpret import patching as measure

    estimated = measure.estimate_heads(model, different, same)
    # A match is spoilt by a change of either sign, which a gradient's sum cancels. Its spread over tokens does not.
    scores = np.tensordot(TOWARDS_SOURCE, estimated["change"].mean(axis=0), 1), estimated["spread"][:, 1].mean(axis=0)
    in_turn = np.column_stack([np.argsort(-each, axis=None, kind="stable") for each in scores]).ravel().tolist()
    heads = [divmod(index, scores[0].shape[1]) for index in list(dict.fromkeys(in_turn))[:CONFIRMED]]
    exact = measure.by_head(model, different, same, heads)
    order = np.argsort(-TOWARDS_SOURCE @ exact["patched"].mean(axis=0), kind="stable")
    return [heads[place] for place in order], estimated, exact | {"patched": exact["patched"][..., order]}


class Heads:
    def __init__(self, model: "Model", effects: Effects, others: StimulusSet, seed: int) -> None:
        self.effects, self.name = effects, others.name
        self.others = "other objects" if others.object_ids else "other images, which may show the same objects"
        self.ranked, estimated, exact = rank_heads(model, effects.different, effects.same)
        self.shape = estimated["change"].shape[2:]
        every_head = [(layer, head) for layer, head in np.ndindex(*self.shape)]
        self.top = self.ranked[: max(1, min(TOP, len(every_head) // 3))]

        self.estimates: dict[str, dict[str, Estimate]] = {}
        self.tables: list[pd.DataFrame] = []
        for head, patched in zip(self.ranked, np.moveaxis(exact["patched"], -1, 0), strict=True):
            self.estimates[head_name(*head)] = effects.of(patched - exact["margins"])
            self.tables.append(effects.table(head_name(*head), patched))
        for head in every_head:
            guess, key = effects.of(estimated["change"][:, :, *head], "estimated_"), f"estimated_{effects.metric}"
            self.estimates.setdefault(head_name(*head), {})[key] = guess[key]

        rest, rng = [head for head in every_head if head not in self.top], random_stream(seed, "heads")
        drawn = [[rest[at] for at in rng.permutation(len(rest))[: len(self.top)]] for _ in range(DRAWS)]
        self._ablate(model, others, drawn, exact["mean_outputs"])

    def _ablate(self, model: "Model", others: StimulusSet, drawn: list[list[Head]], means: NDArray[Any]) -> None:
        from probe.interpret import patching as measure

        self.ablated = {"intact": [], "top_heads": self.top} | {
            f"random_heads_{n}": each for n, each in enumerate(drawn)
        }
        scored = {
            condition: scoring.with_answers(others, measure.ablated(model, others, heads, means)["margins"])
            for condition, heads in self.ablated.items()
        }
        self.decisions = {condition: scoring.measure(table) for condition, table in scored.items()}
        for condition, table in scored.items():
            self.estimates[condition] = {metric: self.decisions[condition][metric] for metric in ABLATION_METRICS}
            self.tables.append(table.assign(condition=condition))
        accuracy = self.estimates["top_heads"]["accuracy"]
        at_random = np.mean([table["correct"] for table in list(scored.values())[2:]], axis=0)
        self.estimates["random_heads"] = {"accuracy": share(accuracy.units, at_random, accuracy.rows)}
        lead = difference(accuracy.units, scored["top_heads"]["correct"], at_random, accuracy.rows)
        self.estimates["top_heads"]["minus_random"] = lead

    def verdict(self) -> str:
        intact, ablated = self.decisions["intact"], self.decisions["top_heads"]
        return ablation_verdict(len(self.top), intact, ablated, self.estimates["top_heads"]["minus_random"])

    def in_words(self) -> Iterator[str]:
        if self.effects.has_gap:
            recovered = {head: self.estimates[head_name(*head)]["recovered"] for head in self.top}
            yield f"{self.name}: {heads_in_words(recovered, among=math.prod(self.shape))}"
        top = self.estimates["top_heads"]
        yield (
            f"{self.name}: with {_ranked(len(self.top))} ablated, accuracy on {self.others} is "
            f"{percent(top['accuracy'])} and AUC {number(top['auc'])}. That accuracy differs from the one with as "
            f"many random heads ablated by {points(top['minus_random'])}."
        )

    def labels(self) -> dict[str, str]:
        draws = {f"random_heads_{n}": f"Random heads ablated, draw {n + 1}" for n in range(DRAWS)}
        return {
            "intact": "Intact",
            "top_heads": "Top-ranked heads ablated",
            "random_heads": "Random heads ablated, mean",
        } | draws

    def method(self) -> list[str]:
        return [
            f"Attribution patching estimates every head’s effect from one gradient. Up to {CONFIRMED} heads are then "
            "patched exactly, taken in turn by that estimate and by its spread over tokens on the “same” image, "
            "which catches heads that can spoil a match in any direction. Effects of single heads need not add up.",
            "The estimate only picks the candidates, and can be far from the exact effect. Heads are ranked by the "
            f"exact one, and named if they reliably recover over {NEGLIGIBLE:.0%} of the gap.",
            "Ablation replaces a head’s output with its mean at each position over the patched images, and is tested "
            f"on {self.others}, beside {DRAWS} draws of as many other heads.",
        ]

    def charts(self) -> Iterator[Chart]:
        caption = "The effect of patching one head, over both directions; the table has intervals. Grey: not patched."
        found = [self.estimates[head_name(*head)].get(self.effects.metric) for head in np.ndindex(*self.shape)]
        values = np.reshape([each.value if each else np.nan for each in found], self.shape)
        yield HeadGrid.of(f"{self.name}: heads", values, caption, shares=self.effects.has_gap)
        rows = tuple((self.name, key, self.labels()[key]) for key in ("intact", "top_heads", "random_heads"))
        yield Dots(f"{self.name}: ablation", ACCURACY_AND_AUC, rows)


def heads_in_words(recovered: dict[Head, Estimate], among: int) -> str:
    """`among` counts all the heads, since these were picked from them on the same trials."""
    sure = [head for head, estimate in recovered.items() if reliably_above(estimate, NEGLIGIBLE, among)]
    if not sure:
        return "no head, patched alone, reliably recovers a part of the gap."
    named = [f"{_short(head)} recovers {percent(recovered[head])}" for head in sure]
    words = f"patched alone, head {listing(named)} of the gap."
    # Small, steady effects are the first to be reliable. Alone, they would pass for the largest.
    least = min(recovered[head].value for head in sure)
    if unsure := [_short(head) for head in recovered if head not in sure and recovered[head].value > least]:
        words += f" The effect may be larger in {listing(unsure)}, but there it varies too much for these trials."
    return words


def ablation_verdict(
    count: int, intact: dict[str, Estimate], ablated: dict[str, Estimate], minus_random: Estimate
) -> str:
    """Always with the AUC: accuracy also falls to 50% when an ablation only shifts every margin to one side."""
    accuracy, auc = (
        f"from {intact[metric].value:{style}} to {ablated[metric].value:{style}}"
        for metric, style in (("accuracy", ".0%"), ("auc", ".2f"))
    )
    words = f"Ablating {_ranked(count)} takes accuracy {accuracy} and AUC {auc}"
    if not reliably_below(minus_random, 0):
        return f"{words}; that accuracy is not reliably lower than with random heads"
    if ranks_pairs(ablated) and not beats_chance(ablated):
        return f"{words}: the margins still rank the pairs, but the threshold no longer divides them"
    return f"{words}; that accuracy is reliably lower than with random heads"


def _ranked(count: int) -> str:
    return f"the {count} top-ranked heads" if count > 1 else "the top-ranked head"


def _short(head: Head) -> str:
    return "{}.{}".format(*head)
