"""What probes of pairs and probes of classes share: the fit, the baselines, and the account by layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from probe.analyses.charts import Curve
from probe.analyses.selection import some
from probe.analyses.wording import listing, percent
from probe.arrays import Float32, Mask
from probe.console import say
from probe.errors import Unsuitable
from probe.models.running.cache import remembered
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance
from probe.stats.folds import class_folds, object_folds
from probe.stats.intervals import Estimate
from probe.stats.logistic import fit_probe, predict
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT
lazy from probe.models.loading.opening import untrained
lazy from probe.models.model import Model

FOLDS = 3
PIXEL_SIDE, MOST_PIXEL_TRIALS = 28, 6400
BASELINES = {"permuted_labels": "Permuted labels", "raw_pixels": "Raw pixels", "random_backbone": "Random backbone"}

Key = tuple[str, str]  # a test set and a condition
ByProbe = Mapping[Key, dict[str, Estimate]]

FITTING_METHOD = (
    "Features are standardised, and the penalty is chosen, inside three folds of the training objects. "
    "A ViT block is read at its class token, and one without a class token or a CNN stage as its mean."
)
BASELINE_METHOD = (
    f"The baselines are the same probe with all labels permuted, on the raw pixels at {PIXEL_SIDE} px of at most "
    f"{MOST_PIXEL_TRIALS:,} trials, and on the same architecture with random weights."
)


def trained_on(name: str) -> str:
    return f"trained_on_{name}"


def training_parts(wholes: Sequence[StimulusSet], remedy: str) -> list[StimulusSet]:
    parts = [whole.of_split("train") for whole in wholes if "train" in whole.splits and len(whole.splits) > 1]
    if not parts:
        raise Unsuitable(f"Probes need a set with a training split, and another split to test on. {remedy}")
    return parts


def features_of(model: Model, stimuli: StimulusSet, layers: list[str]) -> dict[str, Float32]:
    stimuli.prepare()
    say(f"Embedding {len(stimuli):,} images of {stimuli.name} with {model.name}.")
    return model.features(stimuli, layers)


def fit(model: Model, stimuli: StimulusSet, features: Float32) -> Float32:
    """The weights that `predict` takes."""
    labels = stimuli.trials["label"].to_numpy()
    classes = len(set(labels))
    if classes < 2:
        raise Unsuitable(f'A probe needs both "same" and "different" trials of {stimuli.name} to fit on. Add some.')
    weights = remembered(fit_probe, features, labels, _folds(stimuli), enabled=model.cache)
    return weights if classes == 2 else weights.reshape(-1, classes)


def _folds(stimuli: StimulusSet) -> Mask:
    deal = object_folds if stimuli.task == SAME_DIFFERENT else class_folds
    return deal(stimuli.trials, FOLDS)


def permuted(stimuli: StimulusSet) -> StimulusSet:
    """For testing too: where the label dominates the features, any probe scores near 0 or 1 on the true labels."""
    labels = random_stream(0, "permuted", len(stimuli)).permutation(stimuli.trials["label"].to_numpy())
    return replace(stimuli, trials=stimuli.trials.assign(label=labels))


def from_pixels(model: Model, fitting: StimulusSet, testing: StimulusSet) -> Float32:
    def pixels(stimuli: StimulusSet, start: int = 0) -> Float32:
        thumbnails = stimuli.thumbnails(PIXEL_SIDE, slice(start, start + MOST_PIXEL_TRIALS))
        return thumbnails.reshape(len(thumbnails), -1).astype(np.float32)

    fitting = fitting if len(fitting) <= MOST_PIXEL_TRIALS else some(fitting, MOST_PIXEL_TRIALS, seed=0)
    weights = fit(model, fitting, pixels(fitting))
    return np.concatenate([predict(weights, pixels(testing, at)) for at in range(0, len(testing), MOST_PIXEL_TRIALS)])


def random_backbone(model: Model) -> Model:
    if (random := untrained(model)) is None:
        raise Unsuitable("probe cannot draw new weights for a module of your own.")
    return random


def layer_curves(name: str, layers: list[str], estimates: ByProbe, metric: str = "accuracy") -> tuple[Curve, ...]:
    """The probe by depth, and a level for each baseline."""
    probe = Curve("Probe", name, tuple((layer, depth) for depth, layer in enumerate(layers)), metric)
    levels = [Curve(words, name, ((key, 0),), metric) for key, words in BASELINES.items() if (name, key) in estimates]
    return probe, *levels


def by_layer_in_words(name: str, layers: list[str], estimates: ByProbe, metric: str = "accuracy") -> str:
    """No layer is called the best: the highest of many is flattered by the trials that it was picked on."""
    if readable := [layer for layer in layers if beats_chance(estimates[name, layer], among=len(layers))]:
        words = (
            f"{name}: a probe is reliably above chance at {len(readable)} of {len(layers)} layers, first at "
            f"{readable[0]} with {percent(estimates[name, readable[0]][metric])}."
        )
    else:
        words = f"{name}: no layer’s probe is reliably above chance."
    floors = [
        f"{baseline.lower()} {percent(estimates[name, key][metric])}"
        for key, baseline in BASELINES.items()
        if (name, key) in estimates
    ]
    return f"{words} The baselines are {listing(floors)}." if floors else words


def memorising_in_words(tests: Sequence[StimulusSet]) -> Iterator[str]:
    if blind := [each.name for each in tests if not each.object_ids]:
        yield f"The objects of {listing(blind)} are unknown, so a probe may have memorised them."
    if recurring := [each.name for each in tests if each.object_ids and each.hold_out == "images"]:
        yield f"Only images of {listing(recurring)} are held out, so a probe may have memorised their objects."


def accuracy_cell(accuracy: Estimate) -> str:
    return f"{100 * accuracy.value:.1f}\n{100 * accuracy.low:.0f}–{100 * accuracy.high:.0f}"


def across_sets(names: list[str], estimates: ByProbe, metric: str = "accuracy") -> dict[str, Estimate]:
    """The probes that were fitted on one set and tested on another, by the words for that."""
    return {
        f"on {tested} (fitted on {fitted})": metrics[metric]
        for (tested, key), metrics in estimates.items()
        for fitted in names
        if key == trained_on(fitted) and fitted != tested
    }
