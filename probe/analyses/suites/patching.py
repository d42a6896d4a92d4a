"""Which activations carry the answer, when one object is swapped in place?"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from probe.analyses import scoring, selection, wording
from probe.analyses.charts import Chart, Curve, Curves
from probe.analyses.held_out import SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, layer_name, stack, summary_rows
from probe.analyses.sections.important_heads import Heads
from probe.analyses.sections.patching_effects import DIRECTIONS, Effects
from probe.analyses.wording import listing
from probe.errors import Unsuitable
from probe.stats.evidence import CHANCE, ranks_pairs, reliably_above, reliably_below
from probe.stats.intervals import Estimate
from probe.stimuli import FinishedSet, StimulusSet

if TYPE_CHECKING:
    from probe.models.model import Model

REGIONS = {"swapped": "Swapped object", "partner": "Partner", "background": "Background", "prefix": "Prefix tokens"}
PARTS = REGIONS | {"mlp": "MLP", "readout": "Readout"}
ELSEWHERE = {"partner": "its partner", "background": "the background", "prefix": "the prefix tokens"}
MATTERS = 0.1  # of the gap
READABLE = 0.75  # of the AUC

METHOD = [
    "Each pair is a “different” image and its “same” match, in which one object is replaced in place by a copy of its "
    "partner. One image is run with some activations of the other, in both directions. The shift is how far the margin "
    "moves towards the other image’s. What is recovered is the mean shift over the mean gap between the two images; "
    "it is given only where the AUC is reliably above chance, and that gap above a third of its own estimate.",
    "Regions are patched at a ViT block’s input, or a CNN stage’s output, and count from 0. A position that shows both "
    "objects counts as the swapped one’s, and the class token is a prefix token. A CNN’s cell sees beyond its own "
    "pixels, so there the background soon holds both objects. Heads and MLPs are patched at all positions.",
    scoring.INTERVAL_METHOD,
]
PASTED = "In {}, the match is a pixel copy of the partner’s box, with any noise and ground that it holds."
READOUT_METHOD = "The readout applies the model’s own last norm and head to each block’s output."


@analysis(needs=["head", "sites"])
def patching(model: "Model", stimuli: Stimuli = None, *, trials: int = 64, **options: Unpack[SetOptions]) -> Result:
    """Causal patching by layer, region, head and MLP, with the top heads ablated on other objects.

    `trials` counts the images that are patched, in matched pairs. Ablation takes twice as many.
    """
    held_out = selection.to_choose_from(model, stimuli, trials, options)
    # All of them first, to refuse a set at once.
    layouts = held_out.map(lambda each: _Layout.of(each, held_out.count(each, trials), held_out.seed))
    tests = [_Test(model, layout, held_out.seed) for layout in layouts.values()]
    held_out.sets = [selection.narrowed(*test.used, was_drawn=test.name in held_out.drawn) for test in tests]
    first = tests[0]
    result = Result(
        title="Patching",
        finding=f"In {model.name}, {'. Next, '.join(test.verdict() for test in tests)}.",
        details=[line for test in tests for line in test.in_words()],
        summary=stack(summary_rows(test.name, *item) for test in tests for item in test.estimates.items()),
        trials=stack(frame for test in tests for frame in test.tables),
        method=[
            *METHOD[:2],
            *([READOUT_METHOD] if "readout" in first.parts else []),
            *(first.heads.method() if first.heads else []),
            METHOD[2],
        ],
        notes=[PASTED.format(test.name) for test in tests if isinstance(test.same, FinishedSet)],
        skipped=held_out.skipped,
        labels={key: words for test in tests for key, words in test.labels().items()},
        charts=[chart for test in tests for chart in test.charts()],
        tables={"stimuli": held_out.table()},
    )
    for number, test in enumerate(tests):
        pictures = np.concatenate(
            [each.images([row]) for row in range(min(3, len(test.same))) for each in (test.different, test.same)]
        )
        result.add_gallery(
            f"{test.name}: matched pairs", f"pairs_{number}", pictures, ["Different", "Same"] * (len(pictures) // 2)
        )
    return result


class _Layout(NamedTuple):
    whole: StimulusSet
    different: StimulusSet
    same: StimulusSet
    others: StimulusSet  # to ablate on

    @classmethod
    def of(cls, stimuli: StimulusSet, trials: int, seed: int) -> "_Layout":
        stimuli.where(np.zeros(len(stimuli), bool)).with_copy()  # refuses a set that is not of plain pairs
        first, second = selection.halves(stimuli)
        same = selection.some(first.where(first.trials["label"] == 0).with_copy(), trials // 2, seed)
        if len(same) < 2:
            raise Unsuitable(
                f'Patching needs two "different" pairs of {stimuli.name} with boxes of one size. Raise --trials.'
            )
        different = first.where(first.trials.index.isin(same.trials.index))
        each_label = min(trials, second.trials["label"].value_counts().min())  # so that one answer to all scores 50%
        return cls(stimuli, different, same, selection.some(second, 2 * each_label, seed))


class _Test:
    def __init__(self, model: "Model", layout: _Layout, seed: int) -> None:
        from probe.interpret import patching as measure

        whole, self.different, self.same, others = layout
        self.name, streams = whole.name, measure.streams(model)
        self.unit, self.depth = "layer" if "resid" in streams[0] else "stage", len(streams)
        regions = measure.by_region(model, self.different, self.same)
        self.effects = effects = Effects(self.different, self.same, regions["margins"])
        self.estimates, self.tables = (
            {"unpatched": effects.unpatched()},
            [effects.table("unpatched", regions["margins"])],
        )
        self.parts: list[str] = []
        for part, patched in zip(REGIONS, np.moveaxis(regions["patched"], -1, 0), strict=False):
            self._add(part, patched, regions["margins"])
        if any(site.endswith("hook_mlp_out") for site in model.sites):
            found = measure.by_mlp(model, self.different, self.same)
            self._add("mlp", found["patched"], found["margins"])
            self._add("readout", found["readout"])
        has_heads = any(site.endswith(measure.Z) for site in model.sites)
        self.heads = Heads(model, effects, others, seed) if has_heads else None
        if self.heads:
            self.estimates |= self.heads.estimates
            self.tables += self.heads.tables
        self.used = (whole, self.different, others) if has_heads else (whole, self.different)

    def _add(self, part: str, margins: NDArray[Any], before: NDArray[Any] | None = None) -> None:
        self.parts.append(part)
        for layer, found in enumerate(np.moveaxis(margins, -1, 0)):
            condition = self._condition(layer, part)
            self.estimates[condition] = self.effects.read(found) if before is None else self.effects.of(found - before)
            self.tables.append(self.effects.table(condition, found))

    def _condition(self, layer: int, part: str) -> str:
        return f"{layer_name(layer, self.unit)}_{part}"

    def _by_layer(self, part: str, metric: str) -> list[Estimate]:
        return [self.estimates[self._condition(layer, part)][metric] for layer in range(self.depth)]

    def verdict(self) -> str:
        if not self.effects.has_gap:
            return _without_a_gap(self.name, self.estimates["unpatched"])
        recovered = {part: self._by_layer(part, "recovered") for part in self.parts if part in ELSEWHERE}
        spread = _spread(self.name, self.unit, recovered)
        return f"{spread}. {self.heads.verdict()}" if self.heads else spread

    def in_words(self) -> Iterator[str]:
        yield f"{self.name}: the swap moves the margin by {wording.number(self.estimates['unpatched']['gap'])}."
        if self.effects.has_gap:
            where = " at a layer’s input" if self.unit == "layer" else ""
            yield f"The swap has reached a region once patching it{where} reliably recovers {MATTERS:.0%} of that."
        if "readout" in self.parts:
            layer = _first_above(self._by_layer("readout", "auc"), READABLE, among=self.depth)
            if layer is not None:
                yield f"{self.name}: the readout’s AUC is first reliably above {READABLE} after layer {layer}."
        if self.heads:
            yield from self.heads.in_words()

    def labels(self) -> dict[str, str]:
        return {"unpatched": "Unpatched", **(self.heads.labels() if self.heads else {})} | {
            self._condition(layer, part): f"{PARTS[part]}, {self.unit} {layer}"
            for part in self.parts
            for layer in range(self.depth)
        }

    def charts(self) -> Iterator[Chart]:
        def chart(title: str, curves: list[tuple[str, str, str]], caption: str, **options: Any) -> Curves:
            drawn = tuple(
                Curve(words, self.name, tuple((self._condition(n, part), n) for n in range(self.depth)), metric)
                for words, part, metric in curves
            )
            return Curves(f"{self.name}: {title}", self.unit.capitalize(), drawn, caption, floor=0, **options)

        metric, regions = self.effects.metric, [part for part in self.parts if part in REGIONS]
        scale = {
            "y_label": "Gap recovered" if self.effects.has_gap else "Shift of the margin",
            "shares": self.effects.has_gap,
        }
        caption = "The effect of patching one region, or one MLP. Bands are 95% intervals."
        for direction, words in DIRECTIONS.items():
            yield chart(words, [(PARTS[part], part, f"{metric}_{direction}") for part in regions], caption, **scale)
        if "mlp" in self.parts:
            yield chart(
                "MLPs",
                [(words.capitalize(), "mlp", f"{metric}_{key}") for key, words in DIRECTIONS.items()],
                caption,
                **scale,
            )
            curves = [
                (f"“{words.capitalize()}” images", "readout", f"margin_{words}") for words in scoring.LABELS.values()
            ]
            yield chart(
                "readout",
                curves,
                "The margin that the head reads from each block’s output.",
                y_label="Margin",
                shares=False,
            )
        if self.heads:
            yield from self.heads.charts()


def _first_above(by_layer: list[Estimate], level: float, among: int) -> int | None:
    return next((layer for layer, estimate in enumerate(by_layer) if reliably_above(estimate, level, among)), None)


def _without_a_gap(name: str, unpatched: dict[str, Estimate]) -> str:
    gap, swapping = unpatched["gap"], f"swapping an object of {name}"
    if reliably_below(gap, 0) and reliably_below(unpatched["auc"], CHANCE):
        return f"{swapping} moves the margin the wrong way, as it would if its logits were in the other order"
    if ranks_pairs(unpatched):
        return f"{swapping} moves the margin too unevenly to give shares, so there is little to trace"
    return f"the margins are not shown to rank these pairs of {name} above chance, so there is little to trace"


def _spread(name: str, unit: str, recovered: dict[str, list[Estimate]]) -> str:
    """`recovered` holds each region's share of the gap, by layer."""
    among = sum(map(len, recovered.values()))
    firsts = {part: _first_above(by_layer, MATTERS, among) for part, by_layer in recovered.items()}
    in_order = sorted((layer, part) for part, layer in firsts.items() if layer is not None)
    arrivals = [f"{ELSEWHERE[part]} by {unit} {layer}" for layer, part in in_order]
    spread = f"reaches {listing(arrivals)}" if arrivals else "is not reliably carried by any other one region"
    return f"the swap of an object of {name} {spread}"
