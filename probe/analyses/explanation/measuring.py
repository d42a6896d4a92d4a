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
    measured = _look_inside(model, shown, target)
    _attribute(model, measured, methods)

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
        answer = int(measured.picture.scores.argmax())
        _patch(model, measured, min(_answered(model, others), key=lambda other: float(_lead(other.scores, answer))))
    else:
        measured.skipped.append(NO_OTHER)
    return measured


def _answered(model: Model, pictures: list[Shown]) -> list[Answered]:
    if not pictures:
        return []
    return list(map(Answered, pictures, model.scores([each.image for each in pictures]), strict=True))


def _look_inside(model: Model, shown: Shown, target: int | None) -> Measured:
    """The answer, with the readout and attention of the same pass."""
    attends = bool(regions.sites_ending(model, attention.PATTERN))
    is_too_large = attends and attention.weights_per_picture(model) > MOST_WEIGHTS
    found = one_picture.forward(model, shown.image, one_picture.can_be_read_out(model), attends and not is_too_large)
    return Measured(
        Answered(shown, found["scores"]),
        int(found["scores"].argmax()) if target is None else target,
        readout=found.get("readout"),
        attention=found.get("attention"),
        skipped=[f"The attention of {model.name} is too large for the viewer."] if is_too_large else [],
    )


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
