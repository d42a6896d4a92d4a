"""An observer that embeds each object alone, and answers by how alike the embeddings are."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from probe.arrays import Arrays, Ints, Mask
from probe.errors import ProbeError, Unsuitable, unknown
from probe.files import StrPath
from probe.observers import cosine_rules
from probe.observers.encoders import EMBEDDING, PIXELS, Encoder, RawPixels
from probe.observers.fitted_trials import fitted_trials, may_decide
from probe.observers.observer import Answers
from probe.observers.untuned import Untuned
from probe.stats.cosines import unit
from probe.stimuli import ComposedSet, StimulusSet, catalog
from probe.stimuli.pictures.centred_objects import CentredObjects
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, TASKS

SHIFT, MOST_SHIFT = 4, 32  # pixels
PAIRS, PICTURES_OF_A_CLASS = 256, 32  # that its rule is fitted on
RANDOM_ENCODER = "random_encoder"
BASELINES = {PIXELS: "Raw pixels", RANDOM_ENCODER: "Random encoder"}
TRIALS_AT_ONCE, TRIALS_OF_PIXELS_AT_ONCE = 1024, 32
SET_OPTIONS = ("objects", "object_size", "canvas", "stroke", "seed", "data", "hold_out")
SIDE_OF_PIXELS = 64  # of whole pictures, which must all be held at once


class Cosine(Untuned):
    """`untrained` gives the encoder with random weights, if it can be built."""

    def __init__(
        self,
        encoder: Encoder,
        untrained: Callable[[], Encoder | None] = lambda: None,
        *,
        layer: str | int = EMBEDDING,
        shift: int = SHIFT,
        fit_on: StrPath | StimulusSet | None = None,
        baselines: bool = True,
    ) -> None:
        if not (isinstance(shift, int) and 0 <= shift <= MOST_SHIFT):
            raise ProbeError(f"--shift is {shift!r}. Give a whole number of pixels from 0 to {MOST_SHIFT}.")
        self.name, self.encoder, self.untrained = f"cosine:{encoder.name}", encoder, untrained
        self.layer, self.shift, self.baselines = _layer_named(layer, encoder.layers), shift, baselines
        if not (fit_on is None or isinstance(fit_on, StimulusSet)):
            catalog.require_known(fit_on)
        self.fit_on, self._set_options = fit_on, dict[str, Any]()
        self._loaded: dict[str, StimulusSet] = {}  # its copies share this

    def loading_with(self, options: Mapping[str, Any]) -> Self:
        """The sets that it loads to fit on are made as the tested ones are."""
        other = copy.copy(self)
        other._set_options = {key: options[key] for key in SET_OPTIONS if options.get(key) is not None}
        return other

    def at(self, layer: str | int) -> Self:
        other = copy.copy(self)
        other.layer = _layer_named(layer, self.encoder.layers)
        return other

    @property
    def seen(self) -> frozenset[str]:
        return self.encoder.seen

    @property
    def training_is_known(self) -> bool:
        return self.encoder.training_is_known

    @property
    def input_size(self) -> int | None:
        return self.encoder.input_size

    @property
    def patch_size(self) -> int | None:
        return self.encoder.patch_size

    @property
    def reading_names(self) -> Mapping[str, str]:
        # Not the layers' own names, since encoders with different ones share the rows of a report's tables.
        return {f"layer_{number}": f"Layer {number}" for number in range(len(self.encoder.layers))} | BASELINES

    def describe(self) -> dict[str, Any]:
        facts = {"observer": "cosine", "layer": self.layer, "shift": self.shift}
        if self.fit_on is not None:
            facts["fit_on"] = self._load(self.fit_on).name
        return self.encoder.describe() | facts

    def method(self) -> list[str]:
        own = "the same set (SHA, for a dissociation set)" if self.task == SAME_DIFFERENT else "the same set"
        fitted_on = own if self.fit_on is None else self._load(self.fit_on).name
        paragraphs = cosine_rules.in_words(self.task, self.layer, self.shift, fitted_on)
        if len(layers := self.encoder.layers) > 1:
            paragraphs.append(f"Counted from 0, the layers of {self.name} are: {', '.join(layers)}.")
        return paragraphs

    def suited(self, stimuli: StimulusSet) -> StimulusSet:
        if stimuli.task not in TASKS.values():
            return stimuli
        boxed = stimuli.with_boxes()
        if stimuli.task == SAME_DIFFERENT and len(boxed.slots) != 2:
            raise Unsuitable(f"{self.name} compares two objects, and {stimuli.name} shows {len(boxed.slots)}.")
        if overlapping := _overlap(boxed.boxes).sum():
            note = f"In {overlapping:,} of {len(boxed):,} images boxes overlap, so a cosine observer may see a part of "
            boxed = boxed.noting(note + "one object beside another.")
        return boxed

    def answer(self, stimuli: StimulusSet) -> Answers:
        return self.answer_all([stimuli])[0]

    def answer_all(self, sets: Sequence[StimulusSet]) -> list[Answers]:
        layers = self.encoder.layers
        by_layer = self._by_layer(self.encoder, layers, sets)
        readings = [
            {f"layer_{n}": each[layer] for n, layer in enumerate(layers) if len(layers) > 1} for each in by_layer
        ]
        for name, encoder in self._baselines().items():
            layer = self.layer if name == RANDOM_ENCODER else EMBEDDING
            for of_set, answers in zip(readings, self._by_layer(encoder, [layer], sets), strict=True):
                of_set[name] = answers[layer]
        return [replace(each[self.layer], readings=others) for each, others in zip(by_layer, readings, strict=True)]

    def _baselines(self) -> dict[str, Encoder]:
        if not self.baselines or isinstance(self.encoder, RawPixels):
            return {}
        random = self.untrained()
        return {PIXELS: RawPixels()} | ({RANDOM_ENCODER: random} if random else {})

    def _by_layer(self, encoder: Encoder, layers: list[str], sets: Sequence[StimulusSet]) -> list[dict[str, Answers]]:
        """For each set. Those that come from one whole set share its fit."""
        if self.task == ODD_ONE_OUT:
            if self.fit_on is not None:
                raise ProbeError("In odd-one-out, a cosine observer fits nothing. Leave --fit-on out.")
            found = (self._cosines(encoder, layers, stimuli) for stimuli in sets)
            return [{layer: cosine_rules.farthest(each[layer]) for layer in layers} for each in found]
        compares = self.task == SAME_DIFFERENT
        measure = self._cosines if compares else self._embeddings
        rule = cosine_rules.above_threshold if compares else cosine_rules.nearest_class
        fits: dict[StimulusSet, tuple[StimulusSet, Arrays]] = {}
        answers = []
        for stimuli in sets:
            if (whole := self._set_to_fit_on(stimuli)) not in fits:
                fitted = self._fitted(whole)
                fits[whole] = fitted, measure(encoder, layers, fitted)
            fitted, known = fits[whole]
            others = cosine_rules.OtherObjects.of(fitted, may_decide(stimuli, fitted, whole))
            tested = measure(encoder, layers, stimuli)
            answers.append({layer: rule(tested[layer], known[layer], others) for layer in layers})
        return answers

    def _set_to_fit_on(self, stimuli: StimulusSet) -> StimulusSet:
        if self.fit_on is not None:
            return self._load(self.fit_on)
        whole = stimuli.whole
        if whole.name.startswith("dissociation-") and isinstance(whole, ComposedSet):  # it has only one label
            forms = "".join(re.findall(r"-[GM]\b", whole.name))
            return self._load(f"SHA{forms}", canvas=whole.canvas, object_size=len(whole.tile(0, "a")))
        return whole

    def _load(self, source: StrPath | StimulusSet, **changes: Any) -> StimulusSet:
        if isinstance(source, StimulusSet):
            return source
        options = self._set_options | changes | {"task": self.task, "default_trials": 2}
        if (key := repr([source, options])) not in self._loaded:
            self._loaded[key] = catalog.load_with_what_applies(source, options)
        return self._loaded[key]

    def _fitted(self, whole: StimulusSet) -> StimulusSet:
        self.task.require(whole.task, whole.name)
        if self.task == SAME_DIFFERENT:
            fitted = self.suited(fitted_trials(whole, self.seen, PAIRS))
        else:
            fitted = fitted_trials(whole, self.seen, PICTURES_OF_A_CLASS * len(self.task.choices))
        return fitted.for_input(self.input_size or fitted.canvas)

    def _cosines(self, encoder: Encoder, layers: list[str], stimuli: StimulusSet) -> Arrays:
        """By layer, [trials, slots, slots]."""
        count = TRIALS_OF_PIXELS_AT_ONCE if isinstance(encoder, RawPixels) else TRIALS_AT_ONCE
        slots = stimuli.boxes.shape[1]
        cosines = {layer: np.empty((len(stimuli), slots, slots)) for layer in layers}
        stimuli.prepare()
        for rows in np.split(np.arange(len(stimuli)), range(count, len(stimuli), count)):
            for layer, embeddings in encoder.features(CentredObjects(stimuli, rows, self.shift), layers).items():
                vectors = unit(embeddings.astype(float)).reshape(len(rows), slots, -1)
                cosines[layer][rows] = (vectors @ vectors.mT).clip(-1, 1)
        return cosines

    def _embeddings(self, encoder: Encoder, layers: list[str], stimuli: StimulusSet) -> Arrays:
        """By layer, the unit vectors of the whole pictures."""
        if isinstance(encoder, RawPixels):
            encoder = RawPixels(SIDE_OF_PIXELS)
        return {layer: unit(each.astype(float)) for layer, each in encoder.features(stimuli, layers).items()}


def _overlap(boxes: Ints) -> Mask:
    """For each trial, whether any two of its boxes do."""
    starts, ends = boxes[..., :2], boxes[..., :2] + boxes[..., 2:]
    meet = ((starts[:, :, None] < ends[:, None]) & (starts[:, None] < ends[:, :, None])).all(axis=3)
    return np.asarray(meet.sum(axis=(1, 2)) > boxes.shape[1])


def _layer_named(layer: str | int, layers: list[str]) -> str:
    """By its name, or by its number from 0."""
    numbered = {str(number): name for number, name in enumerate(layers)}
    if (name := numbered.get(str(layer), str(layer))) not in layers:
        raise unknown("layer", str(layer), layers, f"Give one of these or its number, from 0: {', '.join(layers)}.")
    return name
