"""Runs the model on one picture, and on those that it is set beside."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probe.analyses.explanation.pictures import Shown, matches, regions_between, without_objects
from probe.analyses.sections.map_checks import NO_LIBRAGRAD
from probe.arrays import AnyFloat, Arrays, Float32, Float64
from probe.errors import Unsuitable
from probe.interpret import attention, one_picture, patching, regions
from probe.interpret.saliency_maps import LIBRAGRAD
from probe.models.model import Model
from probe.stimuli.pictures.two_objects import TwoObjects
from probe.tasks import SAME_DIFFERENT

MOST_WEIGHTS = 25e6  # of attention, for the viewer
NO_OBJECTS = (
    "Two objects could not be told apart on a plain ground, so neither is shown alone, and no matched picture is made."
)
NO_OTHER = "Patching needs a second picture. Pass one with --against."


class Answered(NamedTuple):
    shown: Shown
    scores: Float32  # [choices]


class Patched(NamedTuple):
    other: Answered
    unit: str  # "layer" or "stage"
    regions: list[str]
    found: Arrays  # as `one_picture.patched` gives them


@dataclass
class Measured:
    picture: Answered
    target: int
    parts: dict[str, Answered] = field(default_factory=dict)  # by condition: the blank canvas, and each object alone
    maps: dict[str, Float32] = field(default_factory=dict)  # by method
    deleted: dict[str, Float32] = field(default_factory=dict)  # by order, the target's probability at each share
    readout: Float32 | None = None  # [layer, choice]
    attention: AnyFloat | None = None  # [layer, head, query, patch]
    patched: Patched | None = None
    skipped: list[str] = field(default_factory=list)

    def lead(self, scores: AnyFloat) -> Float64:
        """The log-odds of the target, from [..., choices]."""
        return _lead(scores, self.target)


def _lead(scores: AnyFloat, label: int) -> Float64:
    rivals = np.delete(scores, label, axis=-1).astype(float)
    return np.asarray(scores[..., label] - np.logaddexp.reduce(rivals, axis=-1))


def measure(
    model: Model, shown: Shown, against: Shown | None, target: int | None, methods: Sequence[str] | None
) -> Measured:
    [picture] = _answered(model, [shown])
    measured = Measured(picture, int(picture.scores.argmax()) if target is None else target)
    _attribute(model, measured, methods)
    _look_inside(model, measured)

    others = [against] if against else []
    if model.task == SAME_DIFFERENT:
        objects = TwoObjects.find(shown.picture, shown.lossy)
        parts = without_objects(shown, objects)
        measured.parts = dict(zip(parts, _answered(model, list(parts.values())), strict=True))
        if objects is None:
            measured.skipped.append(NO_OBJECTS)
        elif not against:
            others = matches(shown, objects)

    if not patching.streams(model):
        measured.skipped.append(
            f"Patching needs named sites, which {model.name} lacks. timm's ViTs and CNNs have them."
        )
    elif others:
        # By the model's answer and not the target, since the use of a match is that it is answered otherwise.
        answer = int(picture.scores.argmax())
        _patch(model, measured, min(_answered(model, others), key=lambda other: float(_lead(other.scores, answer))))
    else:
        measured.skipped.append(NO_OTHER)
    return measured


def _answered(model: Model, pictures: list[Shown]) -> list[Answered]:
    if not pictures:
        return []
    return list(map(Answered, pictures, model.scores([each.image for each in pictures]), strict=True))


def _attribute(model: Model, measured: Measured, methods: Sequence[str] | None) -> None:
    shown = measured.picture.shown
    try:
        found = one_picture.maps(model, shown.image, shown.frame, measured.target, methods)
    except Unsuitable as error:
        measured.skipped.append(str(error))
        return
    for key, values in found.items():
        kind, _, order = key.partition("_")
        (measured.maps if kind == "map" else measured.deleted)[order] = values
    if LIBRAGRAD in (methods or [LIBRAGRAD]) and LIBRAGRAD not in measured.maps:
        measured.skipped.append(NO_LIBRAGRAD.format(shown.name))


def _look_inside(model: Model, measured: Measured) -> None:
    image = measured.picture.shown.image
    if one_picture.can_be_read_out(model):
        measured.readout = one_picture.readout(model, image)["scores"]
    if not regions.sites_ending(model, attention.PATTERN):
        return
    if attention.weights_per_picture(model) > MOST_WEIGHTS:
        measured.skipped.append(f"The attention of {model.name} is too large for the viewer.")
        return
    rows, columns = attention.patch_grid(model)
    measured.attention = attention.patterns(model, image[None], False)["patterns"][0, ..., -rows * columns :]


def _patch(model: Model, measured: Measured, other: Answered) -> None:
    shown = measured.picture.shown
    if np.array_equal(shown.image, other.shown.image):
        measured.skipped.append(f"{other.shown.name} is this same picture, so there is nothing to patch.")
        return
    parts = regions_between(shown, other.shown)
    masks = np.array(list(parts.values()))
    try:
        found = one_picture.patched(model, shown.image, other.shown.image, measured.target, masks)
    except Unsuitable as error:
        measured.skipped.append(str(error))
        return
    names = [*parts, "prefix"][: found["by_region"].shape[1]]
    measured.patched = Patched(other, patching.unit_of(model), names, found)
