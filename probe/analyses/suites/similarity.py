"""How alike are the model's embeddings, and does that explain its answers? (A.1.2 and A.8.)"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import paper, scoring, wording
from probe.analyses.charts import Histograms, Map
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.scoring import MAIN_SETS
from probe.analyses.sections import threshold_account
from probe.analyses.sections.threshold_account import Account
from probe.analyses.wording import listing
from probe.arrays import Float32
from probe.console import say
from probe.errors import Unsuitable, unknown
from probe.models.running.cache import remembered
from probe.randomness import random_stream
from probe.stats import cosines, projections
from probe.stats.intervals import Estimate, Units, mean
from probe.stimuli import StimulusSet
from probe.stimuli.options import CANVAS
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.sources.noise import noise_square
from probe.stimuli.sources.puebla import FIGURES

if TYPE_CHECKING:
    from probe.models.model import Model

NOISE, NOISE_IMAGES = "pure noise (baseline)", 64
LEAST_ACCOUNT_TRIALS, ACCOUNT_SHARE = 64, 1 / 8
MAPPED_IMAGES, THUMBNAIL_SIDE = 768, 72
STAGES = {"before_tuning": "Before fine-tuning", "all": "The model itself"}

METHOD = [
    "The distributions hold the cosines of all pairs of stimuli in a set. The baseline is images that are Gaussian "
    "noise throughout. The paper’s values are for 6,400 training stimuli; ours are for held-out ones.",
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["embeddings"])
def similarity(
    model: "Model",
    stimuli: Stimuli = None,
    *,
    trials: int = 512,
    layer: str = "embedding",
    **options: Unpack[SetOptions],
) -> Result:
    """Cosines before and after fine-tuning, the threshold account of failures, and maps.

    The threshold account takes an eighth of the `trials` (at least 64), and by default adds Puebla and Bowers' sets.
    """
    if layer not in model.layers:
        raise unknown("layer", layer, model.layers)
    held_out = HeldOut.gather(model, stimuli, MAIN_SETS, trials, options)
    sets = held_out.by_name()
    held_out.map(lambda each: each.prepare())
    stages = _stages(model, held_out)
    shown: dict[str, StimulusSet | _Noise] = {**sets, NOISE: _Noise(held_out.seed, min(trials, NOISE_IMAGES))}
    embedded = {(name, stage): _embed(stages[stage], shown[name], layer) for name in shown for stage in stages}
    tables = {
        (name, stage): shown[name].trials.assign(
            stimuli=name, condition=stage, cosine_term=cosines.contributions(values)
        )
        for (name, stage), values in embedded.items()
    }
    means = {key: _mean_cosine(table) for key, table in tables.items()}
    result = Result(
        title="Similarity",
        finding=_finding(model.name, list(sets), list(stages), means),
        summary=stack(summary_rows(*key, {"mean_cosine": value}) for key, value in means.items()),
        trials=stack(tables.values()),
        method=METHOD,
        notes=[f"Embeddings are read at the layer “{layer}”; for CLIP, “embedding” follows the projection."],
        skipped=held_out.skipped,
        labels=STAGES | {threshold_account.CONDITION: "Threshold account"},
        paired={"mean_cosine": "cosine_term"},
        tables={"paper": _published(model, held_out.sets if layer == "embedding" else [], list(stages))},
    )
    for stage in stages:
        keys = {name: f"cosines_{stage}_{number}" for number, name in enumerate(shown)}
        result.arrays |= {key: cosines.histogram(embedded[name, stage]) for name, key in keys.items()}
        arrays = tuple((key, name) for name, key in keys.items())
        result.charts.append(
            Histograms(
                STAGES[stage], "Cosine", arrays, "All pairs of stimuli within each set, each curve scaled to its peak."
            )
        )
    with held_out.skipping("The threshold account"):
        _add_account(result, model, held_out, stimuli is None, trials, layer)
    _add_maps(result, sets, {name: embedded[name, "all"] for name in sets}, model.cache)
    result.tables["stimuli"] = held_out.table()
    return result


class _Noise:
    """Images that are noise throughout."""

    name = NOISE

    def __init__(self, seed: int, count: int) -> None:
        self.seed, self.trials = seed, pd.DataFrame({"trial": [f"noise-{number}" for number in range(count)]})

    def __len__(self) -> int:
        return len(self.trials)

    def images(self, rows: NDArray[np.intp]) -> Pixels:
        return np.stack([noise_square(random_stream(self.seed, "baseline", int(row)), CANVAS) for row in rows])


def _stages(model: "Model", held_out: HeldOut) -> dict[str, "Model"]:
    from probe.models.loading.opening import before_tuning

    stages = {}
    if model.training:
        with held_out.skipping("The model before fine-tuning"):
            stages["before_tuning"] = before_tuning(model)
    return stages | {"all": model}


def _embed(model: "Model", stimuli: StimulusSet | _Noise, layer: str) -> Float32:
    if len(stimuli) < 2:
        raise Unsuitable(f"{stimuli.name} has only one image, and cosines need two. Add some.")
    say(f"Embedding {len(stimuli):,} images of {stimuli.name} with {model.name}.")
    return model.embeddings(stimuli, layer)


def _mean_cosine(table: pd.DataFrame) -> Estimate:
    estimate = mean(Units(table), table["cosine_term"], np.ones(len(table), bool)).within(-1, 1)
    # Two images give one cosine, which says nothing of how cosines vary.
    return estimate if len(table) > 2 else replace(estimate, low=-1, high=1)


def _published(model: "Model", sets: list[StimulusSet], stages: list[str]) -> pd.DataFrame:
    metrics = {"mean_cosine": "mean_cosine"}
    # Table 13's NOISE is the baseline, and not the set of that name.
    baseline = [replace(each, name="NOISE", comparable=True) for each in sets[:1]]
    sets = [each for each in sets if each.name != "NOISE"] + baseline
    found = stack(
        paper.beside(model, sets, stage, metrics=metrics, trained_on=None if stage == "all" else "none")
        for stage in stages
    )
    return found.replace({"stimuli": {"NOISE": NOISE}})


def _add_account(result: Result, model: "Model", held_out: HeldOut, by_default: bool, trials: int, layer: str) -> None:
    if model.head is None:
        raise Unsuitable(f"It explains answers, and {model.name} has no same-different head.")
    count = min(trials, max(LEAST_ACCOUNT_TRIALS, int(trials * ACCOUNT_SHARE)))
    if by_default:
        held_out.add(list(FIGURES), count, objects=None, canvas=None)
    usable = []
    for each in held_out.sets:
        with held_out.skipping(f"In the threshold account, {each.name}"):
            threshold_account.check(each)
            # From the trials above, whose margins the cache already holds. Files may come sorted by condition.
            order = each.trials if each.name in held_out.drawn else each.trials.sample(frac=1, random_state=0)
            usable.append(each.where(order.groupby("label").cumcount().reindex(each.trials.index) < count / 2))
    if usable:
        account = Account.test(model, usable, layer)
        result.summary = stack(
            [result.summary, *(summary_rows(*key, value) for key, value in account.estimates.items())]
        )
        result.trials = stack([result.trials, account.trials])
        result.details += [account.across_sets, account.across_trials]
        result.method = [METHOD[0], threshold_account.METHOD, *METHOD[1:]]
        result.charts += account.charts


def _add_maps(result: Result, sets: Mapping[str, StimulusSet], embedded: Mapping[str, Float32], cache: bool) -> None:
    rng = random_stream(0, "map")
    rows = {name: rng.permutation(len(each))[: MAPPED_IMAGES // len(sets)] for name, each in sets.items()}
    vectors = cosines.unit(np.concatenate([embedded[name][rows[name]] for name in sets])).astype(np.float32)
    result.arrays |= {
        "map_groups": np.repeat(np.arange(len(sets)), [len(chosen) for chosen in rows.values()]),
        "map_labels": np.concatenate([sets[name].trials["label"].to_numpy()[rows[name]] for name in sets]),
        "map_thumbnails": np.concatenate([sets[name].thumbnails(THUMBNAIL_SIDE, rows[name]) for name in sets]),
        "pca": projections.pca(vectors),
    }
    result.charts.append(Map("PCA", "pca", tuple(sets)))
    if len(vectors) >= projections.LEAST_FOR_UMAP:
        result.arrays["umap"] = remembered(projections.umap, vectors, enabled=cache).reshape(-1, 2)
        result.charts.append(Map("UMAP", "umap", tuple(sets)))
    else:
        result.skipped.append(f"UMAP is skipped. It needs {projections.LEAST_FOR_UMAP} images: raise --trials.")


def _finding(model: str, names: list[str], stages: list[str], means: Mapping[tuple[str, str], Estimate]) -> str:
    def cosines_of(stage: str) -> str:
        own = listing([f"{wording.number(means[name, stage], 3)} on {name}" for name in names])
        return f"{own}; for noise, {wording.number(means[NOISE, stage], 3)}"

    words = f"The mean cosine between stimuli in {model} is {cosines_of('all')}."
    return f"{words} Before fine-tuning it was {cosines_of('before_tuning')}." if "before_tuning" in stages else words
