"""The task of a classifier that probe did not train, from the names that came with it or from ImageNet's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from timm.data import ImageNetInfo, infer_imagenet_subset

from probe.tasks import Task, classify, spelling

IMAGENET = 1000


def imagenet_synsets(outputs: int) -> list[str] | None:
    """WordNet ids, in the order of the ImageNet release that has this many classes; None if none has."""
    subset = infer_imagenet_subset({"num_classes": outputs})
    return list(_release(subset).label_names()) if subset else None


def task_of(names: Sequence[str]) -> Task:
    """An ImageNet class goes by its first word, as in "tench". Its other words and its WordNet id name it too."""
    known = _release("imagenet-21k-goog" if len(names) > IMAGENET else "imagenet-1k").label_descriptions(as_dict=True)
    descriptions = set(known.values())
    full_names = [known.get(name, name) for name in names]
    words = [full.split(", ") if full in descriptions else [full] for full in full_names]

    # ImageNet has two cranes, and two maillots.
    uses = Counter(spelling(first) for first, *_ in words)
    choices = [
        first if uses[spelling(first)] == 1 and first.strip() else f"{first} ({label})".strip()
        for label, (first, *_) in enumerate(words)
    ]

    others = [{spelling(word) for word in (name, *its_words)} for name, its_words in zip(names, words, strict=True)]
    owners = Counter(word for each in others for word in each)
    synonyms = {
        word: choice
        for choice, each in zip(choices, others, strict=True)
        for word in sorted(each)
        if owners[word] == 1 and word != spelling(choice)
    }
    return replace(classify(choices), synonyms=synonyms)


@cache
def _release(subset: str) -> ImageNetInfo:
    return ImageNetInfo(subset)
