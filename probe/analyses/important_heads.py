"""Finding the heads that carry the answer, and taking them out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import scoring
from probe.analyses.charts import ACCURACY_AND_AUC, Chart, Dots, HeadGrid
from probe.analyses.effects import TOWARDS_SOURCE, Effects
from probe.analyses.result import head_name
from probe.analyses.scoring import listing, percent
from probe.analyses.statistics import Estimate, difference, share
from probe.stimuli import StimulusSet
from probe.stimuli.options import random_stream

if TYPE_CHECKING:
    from probe.models.model import Model

TOP, CONFIRMED, DRAWS = 10, 24, 5

Head = tuple[int, int]
Arrays = dict[str, NDArray[Any]]


def rank_heads(model: "Model", different: StimulusSet, same: StimulusSet) -> tuple[list[Head], Arrays, Arrays]:
    """The candidates from the strongest down, every head's estimate, and the candidates' exact margins."""
    from probe.analyses.mechanisms import patching as measure

    estimated = measure.estimate_heads(model, different, same)
    # A match is spoilt by a change of either sign, which a gradient's sum cancels. Its spread over tokens does not.
    scores = np.tensordot(TOWARDS_SOURCE, estimated["change"].mean(axis=0), 1), estimated["spread"][:, 1].mean(axis=0)
    in_turn = np.column_stack([np.argsort(-each, axis=None, kind="stable") for each in scores]).ravel().tolist()
    heads = [divmod(number, scores[0].shape[1]) for number in list(dict.fromkeys(in_turn))[:CONFIRMED]]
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
        from probe.analyses.mechanisms import patching as measure

        self.ablated = {"intact": [], "top_heads": self.top} | {
            f"random_heads_{n}": each for n, each in enumerate(drawn)
        }
        scored = {
            condition: scoring.with_answers(others, measure.ablated(model, others, heads, means)["margins"])
            for condition, heads in self.ablated.items()
        }
        for condition, table in scored.items():
            metrics = scoring.measure(table)
            self.estimates[condition] = {metric: metrics[metric] for metric in ("accuracy", "auc", "p_same")}
            self.tables.append(table.assign(condition=condition))
        accuracy = self.estimates["top_heads"]["accuracy"]
        at_random = np.mean([table["correct"] for table in list(scored.values())[2:]], axis=0)
        self.estimates["random_heads"] = {"accuracy": share(accuracy.units, at_random, accuracy.rows)}
        lead = difference(accuracy.units, scored["top_heads"]["correct"], at_random, accuracy.rows)
        self.estimates["top_heads"]["minus_random"] = lead

    def verdict(self) -> str:
        intact, top, random = (self.estimates[key]["accuracy"].value for key in ("intact", "top_heads", "random_heads"))
        return (
            f". Ablating the {f'{len(self.top)} strongest heads' if self.top[1:] else 'strongest head'} takes "
            f"accuracy from {intact:.0%} to {top:.0%} (random heads: {random:.0%})"
        )

    def in_words(self) -> Iterator[str]:
        style = "z.0%" if self.effects.has_gap else "+z.2f"
        effects = [
            f"{_short(head)} ({self.estimates[head_name(*head)][self.effects.metric].value:{style}})"
            for head in self.top
        ]
        yield f"{self.name}: the strongest heads, each patched alone, are {listing(effects)}."
        top = self.estimates["top_heads"]
        yield (
            f"{self.name}: without them, accuracy on {self.others} is {percent(top['accuracy'])} and AUC "
            f"{top['auc'].value:.2f}. That differs from as many random heads by {scoring.points(top['minus_random'])}."
        )

    def labels(self) -> dict[str, str]:
        draws = {f"random_heads_{n}": f"Random heads, draw {n + 1}" for n in range(DRAWS)}
        return {"intact": "Intact", "top_heads": "Strongest heads", "random_heads": "Random heads, mean"} | draws

    def method(self) -> list[str]:
        return [
            f"Attribution patching estimates every head’s effect from one gradient. Up to {CONFIRMED} heads are then "
            "patched exactly, taken in turn by that estimate and by its spread over tokens on the “same” image, "
            "which catches heads that can spoil a match in any direction. Effects of single heads need not add up.",
            "Ablation replaces a head’s output with its mean at each position over the patched images, and is tested "
            f"on {self.others}, beside {DRAWS} draws of as many other heads.",
        ]

    def charts(self) -> Iterator[Chart]:
        caption = "The effect of patching one head, over both directions. Grey heads were not patched exactly."
        for title, metric in (("estimated", f"estimated_{self.effects.metric}"), ("exact", self.effects.metric)):
            found = [self.estimates[head_name(*head)].get(metric) for head in np.ndindex(*self.shape)]
            values = np.reshape([each.value if each else np.nan for each in found], self.shape)
            yield HeadGrid.of(f"{self.name}: heads, {title}", values, caption, shares=self.effects.has_gap)
        rows = tuple((self.name, key, self.labels()[key]) for key in ("intact", "top_heads", "random_heads"))
        yield Dots(f"{self.name}: ablation", ACCURACY_AND_AUC, rows)


def _short(head: Head) -> str:
    return "{}.{}".format(*head)
