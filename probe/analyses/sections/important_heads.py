"""Finding the heads that carry the answer, and taking them out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Chart, Dots, HeadGrid
from probe.analyses.result import head_name
from probe.analyses.sections.patching_effects import Pairs, effect, effects, has_gap, leading_metric
from probe.analyses.wording import listing, number, percent, points
from probe.metrics import Metric
from probe.observers import Answers
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance, ranks_pairs, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Estimates, Units, difference, share
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT
lazy from probe.interpret.patching import RankedHeads, ablated, rank_heads
lazy from probe.models.model import Model

TOP, CONFIRMED, DRAWS = 10, 24, 5
NEGLIGIBLE = 0.01  # of the gap
RANDOM_DRAWS = [f"random_heads_{draw}" for draw in range(DRAWS)]
ONLY_FOR_WORDS = ("hit_rate", "false_same_rate")  # estimates that the summary leaves out
ABLATION_METRICS = ("accuracy", "auc", "p_same", *ONLY_FOR_WORDS)

Head = tuple[int, int]  # layer, head

LABELS = {
    "intact": "Intact",
    "top_heads": "Top-ranked heads ablated",
    "random_heads": "Random heads ablated, mean",
    **{condition: f"Random heads ablated, draw {draw}" for draw, condition in enumerate(RANDOM_DRAWS, start=1)},
}
METRICS = {
    "minus_random": Metric("Minus random heads", "Accuracy, minus that with as many random heads ablated.", "points"),
    # These only pick the heads to patch, and can be far from the exact effect.
    "estimated_shift": Metric("First-order shift", "The shift that one gradient predicts.", decimals=2, tabled=False),
    "estimated_recovered": Metric(
        "First-order recovered", "The share of the gap that one gradient predicts.", "%", tabled=False
    ),
}


class Measured(NamedTuple):
    ranked: "RankedHeads"  # noqa: UP037 (NamedTuple would evaluate it, and so import torch)
    every_head: list[Head]
    top: list[Head]
    others: StimulusSet  # on which they are ablated
    ablated: dict[str, pd.DataFrame]  # its scored trials, by condition


def measure(model: Model, pairs: Pairs, others: StimulusSet, seed: int) -> Measured:
    ranked = rank_heads(model, pairs.first, pairs.second, CONFIRMED)
    every_head = [(layer, head) for layer, head in np.ndindex(ranked.estimated_shifts.shape[2:])]
    top = ranked.heads[: max(1, min(TOP, len(every_head) // 3))]
    rest, rng = [head for head in every_head if head not in top], random_stream(seed, "heads")
    taken_out = {"intact": [], "top_heads": top}
    for condition in RANDOM_DRAWS:
        taken_out[condition] = [rest[at] for at in rng.permutation(len(rest))[: len(top)]]
    scored = {}
    for condition, heads in taken_out.items():
        scores = ablated(model, others, heads, ranked.mean_outputs)["scores"]
        scored[condition] = scoring.with_answers(others, Answers.from_scores(scores))
    return Measured(ranked, every_head, top, others, scored)


def summarise(measured: Measured, pairs: Pairs, leading: str) -> Estimates:
    ranked = measured.ranked
    estimates = {
        head_name(*head): effects(pairs, ranked.shifts[..., place], leading) for place, head in enumerate(ranked.heads)
    }
    for head in measured.every_head:
        guess = effect(pairs, ranked.estimated_shifts[..., *head].mean(axis=1), leading)
        estimates.setdefault(head_name(*head), {})[f"estimated_{leading}"] = guess

    units, every = Units(measured.others.trials), np.ones(len(measured.others), bool)
    for condition, scored in measured.ablated.items():
        decisions = scoring.measure(scored, units=units)
        estimates[condition] = {metric: decisions[metric] for metric in ABLATION_METRICS if metric in decisions}
    at_random = np.mean([measured.ablated[condition]["correct"] for condition in RANDOM_DRAWS], axis=0)
    estimates["random_heads"] = {"accuracy": share(units, at_random, every)}
    estimates["top_heads"]["minus_random"] = difference(
        units, measured.ablated["top_heads"]["correct"], at_random, every
    )
    return estimates


def tables(measured: Measured, pairs: Pairs) -> Iterator[pd.DataFrame]:
    for place, head in enumerate(measured.ranked.heads):
        yield pairs.table(head_name(*head), measured.ranked.margins[..., place])
    for condition, scored in measured.ablated.items():
        yield scored.assign(condition=condition)


def verdict(measured: Measured, estimates: Estimates) -> str:
    """With the AUC of pairs, whose accuracy also falls to 50% when an ablation only shifts every margin to one side."""
    intact, ablated = estimates["intact"], estimates["top_heads"]
    words = (
        f"Ablating {_ranked(len(measured.top))} takes accuracy from {intact['accuracy'].value:.0%} to "
        f"{ablated['accuracy'].value:.0%}"
    )
    if "auc" in intact:
        words += f" and AUC from {intact['auc'].value:.2f} to {ablated['auc'].value:.2f}"
    else:
        words += f", where chance is {measured.others.task.chance:.0%}"
    if not reliably_below(ablated["minus_random"], 0):
        return f"{words}; that accuracy is not reliably lower than with random heads"
    if ranks_pairs(ablated) and not beats_chance(ablated):
        return f"{words}: the margins still rank the pairs, but the threshold no longer divides them"
    return f"{words}; that accuracy is reliably lower than with random heads"


def in_words(measured: Measured, estimates: Estimates) -> Iterator[str]:
    name, top = measured.others.name, estimates["top_heads"]
    if has_gap(estimates["unpatched"]):
        recovered = {head: estimates[head_name(*head)]["recovered"] for head in measured.top}
        yield f"{name}: {heads_in_words(recovered, among=len(measured.every_head))}"
    auc = f" and AUC {number(top['auc'])}" if "auc" in top else ""
    yield (
        f"{name}: with {_ranked(len(measured.top))} ablated, accuracy on {_others(measured)} is "
        f"{percent(top['accuracy'])}{auc}. That accuracy differs from the one with as "
        f"many random heads ablated by {points(top['minus_random'])}."
    )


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


def method(measured: Measured) -> list[str]:
    image = "the “same” image" if measured.others.task == SAME_DIFFERENT else "the second image"
    return [
        f"Attribution patching estimates every head’s effect from one gradient. Up to {CONFIRMED} heads are then "
        f"patched exactly, taken in turn by that estimate and by its spread over tokens on {image}, "
        "which catches heads that can spoil a match in any direction. Effects of single heads need not add up.",
        "The estimate only picks the candidates, and can be far from the exact effect. Heads are ranked by the "
        f"exact one, and named if they reliably recover over {NEGLIGIBLE:.0%} of the gap.",
        "Ablation replaces a head’s output with its mean at each position over the patched images, and is tested "
        f"on {_others(measured)}, beside {DRAWS} draws of as many other heads.",
    ]


def charts(measured: Measured, estimates: Estimates) -> Iterator[Chart]:
    name, unpatched = measured.others.name, estimates["unpatched"]
    metric, values = leading_metric(unpatched), np.full(measured.ranked.estimated_shifts.shape[2:], np.nan)
    for head in measured.ranked.heads:
        values[head] = estimates[head_name(*head)][metric].value
    caption = "The effect of patching one head, over both directions; the table has intervals. Grey: not patched."
    yield HeadGrid.of(f"{name}: heads", values, caption, shares=has_gap(unpatched))
    rows = tuple((name, key, LABELS[key]) for key in ("intact", "top_heads", "random_heads"))
    yield Dots(f"{name}: ablation", scoring.charted(measured.ablated["intact"]), rows)


def _others(measured: Measured) -> str:
    return "other objects" if measured.others.object_ids else "other images, which may show the same objects"


def _ranked(count: int) -> str:
    return f"the {count} top-ranked heads" if count > 1 else "the top-ranked head"


def _short(head: Head) -> str:
    return "{}.{}".format(*head)
