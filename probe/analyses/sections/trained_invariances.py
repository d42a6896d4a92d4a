"""Reads a model's answers in the light of what its training called "same"."""

from collections.abc import Iterator, Sequence

from probe.analyses.scoring import is_model
from probe.analyses.wording import listing
from probe.observers import Observer
from probe.stimuli import SceneSet, StimulusSet
from probe.stimuli.transforms.meaning import Meaning
from probe.tasks import DIFFERENT, SAME


def meaning_of(observer: Observer) -> Meaning:
    """Empty unless it is a model whose training was recorded."""
    return observer.training.meaning if is_model(observer) and observer.training else Meaning()


def taught_label(meaning: Meaning, condition: str) -> int | None:
    """For a condition such as `rotated_90`; None if training showed no such copies."""
    transform = condition.partition("_")[0]
    if transform in meaning.same:
        return SAME
    return DIFFERENT if transform in meaning.different else None


def conflicts(model: Observer, sets: Sequence[StimulusSet]) -> Iterator[str]:
    """Where a set's labels go against the training, a low accuracy is not a failure to learn."""
    meaning = meaning_of(model)
    if meaning.same:
        yield (
            f"{model.name} was trained to call {listing(meaning.same)} copies “same”. That counts as wrong where a "
            "set’s “different” pairs are such copies, as in the flipped sets and in several of Puebla and Bowers’."
        )
    scenes = [each.name for each in sets if isinstance(each, SceneSet)]
    changes = [each for each in ("rotated", "stretched", "resized") if each in meaning.different]
    if scenes and changes:
        yield (
            f"{model.name} was trained to call {listing(changes)} copies “different”, while on {listing(scenes)} "
            "the same object is seen from two angles and distances."
        )
