"""Where does each head send an object's attention, and from which layer on does it go to the partner?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import scoring, selection
from probe.analyses.charts import Chart, Curve, Curves, HeadGrid
from probe.analyses.held_out import SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, head_name, layer_name, stack, summary_rows
from probe.analyses.scoring import LABELS
from probe.analyses.wording import listing, percent, points
from probe.stats.evidence import reliably_above
from probe.stats.intervals import Estimate, Units, difference, ratio, share
from probe.stimuli import StimulusSet

if TYPE_CHECKING:
    from probe.models.model import Model

TARGETS = {
    "within": "Its own object",
    "partner": "Its partner",
    "other_pair": "The other pair",
    "background": "Background",
    "prefix": "Prefix tokens",
}
ROLLOUT = ("rollout_objects", "rollout_background", "rollout_prefix")
LEAD = 0.05  # by which the partner must outdraw the object itself, and the corresponding patch its uniform share
EXAMPLES, EXAMPLE_WEIGHTS = 4, 25e6  # the most pictures to show, and attention weights to keep for them
GRIDS = {
    "within": "to its own object",
    "partner": "to its partner",
    "partner_lead": "partner minus own object",
    "corresponding_same": "to the corresponding patch",
}
GRID_CAPTION = (
    "Each head’s share of an object’s attention. That of the corresponding patch is a share of what goes to the "
    "partner, on “same” trials."
)
CAVEAT = "Attention alone does not show that the objects are compared."

Head = tuple[int, int]  # layer, head
ByHead = dict[Head, dict[str, Estimate]]

METHOD = [
    "A patch belongs to the object that has the most pixels in it. Each share is the attention that an object’s "
    "patches give to a kind of token, averaged over those patches and then over the objects. Prefix tokens are the "
    "class and register tokens. Layers and heads count from 0.",
    "The corresponding patch lies at the same place in the partner’s box, to the nearest patch. Its share is of the "
    "attention that goes to the partner.",
    f"The onset is the first layer with a head that gives the partner at least {100 * LEAD:.0f} points more than the "
    "object itself. Its range runs from the first layer that the heads’ intervals allow to the first where the lead is "
    "reliable, and the finding names the latter. Attention shows where information can flow; the patching suite shows "
    "whether the answer depends on it.",
    "Rollout (Abnar and Zuidema, 2020) multiplies the layers’ mean attention, each averaged with the identity.",
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["attention"])
def attention(model: "Model", stimuli: Stimuli = None, *, trials: int = 512, **options: Unpack[SetOptions]) -> Result:
    """Each head's attention within an object, to its partner and elsewhere, and where it turns to the partner."""
    from probe.interpret import attention as measure

    held_out = selection.with_boxes(model, stimuli, trials, options)
    tests = [_Test(each, measure.shares(model, each)) for each in held_out.sets]
    result = Result(
        title="Attention",
        finding=f"In {model.name}, {listing([_verdict(test.name, test.onset) for test in tests])}. {CAVEAT}",
        details=[line for test in tests for line in _in_words(test.name, test.by_head, test.uniform)],
        summary=stack(frame for test in tests for frame in test.summary()),
        trials=stack(test.trials() for test in tests),
        method=METHOD,
        skipped=held_out.skipped,
        labels={"uniform": "Uniform attention"}
        | {layer_name(layer): f"Layer {layer}" for layer in range(tests[0].layers)},
        charts=[chart for test in tests for chart in test.charts()],
        tables={"stimuli": held_out.table()},
        arrays={f"shares_{number}": test.found["shares"] for number, test in enumerate(tests)},
    )
    site = next(site for site in model.sites.values() if "key" in site.axes)
    assert site.grid
    weights = len(tests[0].by_head) * (site.prefix_tokens + site.grid[0] * site.grid[1]) ** 2
    count = max(1, min(EXAMPLES, int(EXAMPLE_WEIGHTS / weights)) // len(tests))
    for number, test in enumerate(tests):
        shown = selection.some(test.stimuli, count, held_out.seed)
        test.illustrate(result, number, shown, measure.patterns(model, shown), site.grid)
    return result


@dataclass
class _Test:
    stimuli: StimulusSet
    found: dict[str, NDArray[Any]]

    def __post_init__(self) -> None:
        self.name, self.units = self.stimuli.name, Units(self.stimuli.trials)
        self.every, self.shares = np.ones(len(self.stimuli), bool), self.found["shares"].clip(0, 1)
        _, self.layers, self.heads, _ = self.shares.shape
        self.targets = {name: at for at, name in enumerate(TARGETS) if at < 2 or self.found["even"][:, at].any()}
        self.by_head = {
            head: self._measure(self.shares[:, *head], self.found["matched"][:, *head])
            for head in np.ndindex(self.layers, self.heads)
        }
        self.uniform = self._measure(self.found["even"], self.found["matched_even"])
        self.onset = _onset(self.by_head)

    def _measure(self, shares: NDArray[Any], matched: NDArray[Any]) -> dict[str, Estimate]:
        estimates = {name: share(self.units, shares[:, at], self.every) for name, at in self.targets.items()}
        estimates["partner_lead"] = difference(self.units, shares[:, 1], shares[:, 0], self.every)
        for label, words in LABELS.items():
            if matched[rows := (self.stimuli.trials["label"] == label).to_numpy(), 1].any():
                estimates[f"corresponding_{words}"] = ratio(self.units, matched[:, 0], matched[:, 1], rows).within(0, 1)
        return estimates

    def _grid(self, metric: str) -> NDArray[np.float64]:
        values = [found[metric].value if metric in found else np.nan for found in self.by_head.values()]
        return np.reshape(values, (self.layers, self.heads))

    def summary(self) -> Iterator[pd.DataFrame]:
        ends = {
            name: share(self.units, end.clip(0, 1), self.every)
            for name, end in zip(ROLLOUT, self.found["rollout"].T, strict=True)
        }
        yield summary_rows(self.name, "all", ends)
        if self.onset:
            yield summary_rows(self.name, "all", {"onset_layer": self.onset})
        yield summary_rows(self.name, "uniform", self.uniform)
        for number in range(self.layers):
            of_layer = self.shares[:, number].mean(axis=1), self.found["matched"][:, number].mean(axis=1)
            yield summary_rows(self.name, layer_name(number), self._measure(*of_layer))
        yield from (summary_rows(self.name, head_name(*head), found) for head, found in self.by_head.items())

    def trials(self) -> pd.DataFrame:
        by_layer = self.shares.mean(axis=2, dtype=float)
        columns = {f"{name}_{n}": by_layer[:, n, at] for name, at in self.targets.items() for n in range(self.layers)}
        columns |= dict(zip(ROLLOUT, self.found["rollout"].T.astype(float), strict=True))
        trials = self.stimuli.trials.assign(stimuli=self.name, condition="all")
        return trials.drop(columns=list(columns), errors="ignore").join(pd.DataFrame(columns, index=trials.index))

    def charts(self) -> Iterator[Chart]:
        layers = tuple((layer_name(layer), layer) for layer in range(self.layers))
        curves = tuple(Curve(TARGETS[name], self.name, layers, name) for name in self.targets)
        yield Curves(
            self.name, "Layer", curves, "Where an object’s attention goes, over all of a layer’s heads.", floor=0
        )
        for metric, title in GRIDS.items():
            if np.isfinite(values := self._grid(metric)).any():
                yield HeadGrid.of(f"{self.name}: {title}", values, GRID_CAPTION)

    def illustrate(
        self, result: Result, number: int, shown: StimulusSet, found: dict[str, NDArray[Any]], grid: tuple[int, int]
    ) -> None:
        patterns, prefix = found["patterns"], found["patterns"].shape[-1] - grid[0] * grid[1]
        layer, head = _highest(self.by_head, "partner_lead")
        pictures, labels = shown.images(), [LABELS[label] for label in shown.trials["label"]]
        from_first = np.einsum("nq,nqk->nk", found["owners"][:, 0], patterns[:, layer, head].astype(np.float32))
        left = shown.boxes[:, 0, 0] <= shown.boxes[:, 1, 0]
        sides = [f", from the {'left' if each else 'right'} object" for each in left]
        for key, title, maps, endings in (
            ("head", f"head {layer}.{head}", from_first, sides),
            ("rollout", "rollout", found["rollout"], [""] * len(shown)),
        ):
            captions = [label.capitalize() + ending for label, ending in zip(labels, endings, strict=True)]
            result.add_gallery(
                f"{self.name}: {title}", f"{key}_{number}", pictures, captions, maps[:, prefix:].reshape(-1, *grid)
            )
        result.add_viewer(
            [f"{self.name}, {label}" for label in labels], pictures, patterns[..., prefix:], (layer, head)
        )


def _onset(by_head: ByHead) -> Estimate | None:
    """The first layer with a head that leads by `LEAD`, between the first that may and the first that reliably does."""
    leads = [(layer, found["partner_lead"]) for (layer, _), found in by_head.items()]
    sure = [layer for layer, lead in leads if reliably_above(lead, LEAD, among=len(leads))]
    if not sure:
        return None
    first = min(layer for layer, lead in leads if lead.value >= LEAD)
    earliest = min(layer for layer, lead in leads if lead.high >= LEAD)
    _, any_lead = leads[0]  # for the trials that it rests on
    return replace(any_lead.scaled(0), value=first, low=earliest, high=min(sure))


def _highest(by_head: ByHead, metric: str) -> Head:
    return max((head for head in by_head if metric in by_head[head]), key=lambda head: by_head[head][metric].value)


def _verdict(name: str, onset: Estimate | None) -> str:
    lead = f"reliably gives the partner {100 * LEAD:.0f} points more attention than its own object"
    return f"a head first {lead} in layer {onset.high:.0f} on {name}" if onset else f"no head {lead} on {name}"


def _in_words(name: str, by_head: ByHead, uniform: dict[str, Estimate]) -> Iterator[str]:
    """Each sentence names the highest cell of one chart, if that cell stands out reliably."""
    layer, head = _highest(by_head, "partner_lead")
    found = by_head[layer, head]
    if reliably_above(found["partner_lead"], LEAD, among=len(by_head)):
        yield (
            f"{name}: the partner’s lead over the object itself is largest in head {layer}.{head}, at "
            f"{points(found['partner_lead'])}: {found['partner'].value:.1%} against {found['within'].value:.1%}."
        )
    if not any("corresponding_same" in found for found in by_head.values()):
        return
    layer, head = _highest(by_head, "corresponding_same")
    found, even = by_head[layer, head], uniform["corresponding_same"].value
    if reliably_above(found["corresponding_same"], even + LEAD, among=len(by_head)):
        yield (
            f"{name}: on “same” trials, the corresponding patch’s share of what goes to the partner is largest in head "
            f"{layer}.{head}, at {percent(found['corresponding_same'])}; uniform attention gives {even:.1%}. That head "
            f"gives the partner {percent(found['partner'])} of its attention."
        )
    else:
        yield (
            f"{name}: even the largest share on the corresponding patch is not reliably {100 * LEAD:.0f} points above "
            "that of uniform attention."
        )
