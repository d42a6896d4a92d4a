"""Reads a model's answers in the light of what its training called "same"."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from probe.analyses.wording import listing
from probe.stimuli import SceneSet, StimulusSet
from probe.stimuli.transforms.meaning import Meaning
from probe.tasks import DIFFERENT, SAME

if TYPE_CHECKING:
    from probe.models.model import Model


def meaning_of(model: "Model") -> Meaning:
    return model.training.meaning if model.training else Meaning()


def taught_label(meaning: Meaning, condition: str) -> int | None:
    """For a condition such as `rotated_90`; None if training showed no such copies."""
    transform = condition.partition("_")[0]
    return SAME if transform in meaning.same else DIFFERENT if transform in meaning.different else None


def conflicts(model: "Model", sets: Sequence[StimulusSet]) -> Iterator[str]:
    """Where a set's labels go against the training, a low accuracy is not a failure to learn."""
    meaning = meaning_of(model)
    if meaning.same:
        yield (
            f"{model.name} was trained to call {listing(meaning.same)} copies “same”. That counts as wrong where a "
            "set’s “different” pairs are such copies, as in the flipped sets and in several of Puebla and Bowers’."
        )
    scenes = [each.name for each in sets if isinstance(each, SceneSet)]
    if scenes and (changes := [each for each in ("rotated", "stretched", "resized") if each in meaning.different]):
        yield (
            f"{model.name} was trained to call {listing(changes)} copies “different”, while on {listing(scenes)} "
            "the same object is seen from two angles and distances."
        )
