"""Makes a model name one of the cue-conflict experiment's 16 categories, through the ImageNet classes in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from scipy import special

from probe.arrays import Float32, Indices
from probe.errors import ProbeError, Unavailable, Unsuitable
from probe.models.loading import backbones
from probe.models.loading.class_names import IMAGENET
from probe.models.loading.opening import before_tuning
from probe.models.model import Model
from probe.models.readouts import zero_shot
from probe.models.readouts.classifier import published_tag, with_timm_head
from probe.models.running.fp32_recheck import settled_scores
from probe.models.running.resizing import Images
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.sources.cue_conflict import CATEGORIES

# The 207 ImageNet-1k classes in the categories, by zero-based index (Geirhos et al., NeurIPS 2018).
_RANGES = {
    "airplane": "404",
    "bear": "294-297",
    "bicycle": "444 671",
    "bird": "8 10-16 18-20 22-24 80-83 87-96 98-100 127-133 135-145",
    "boat": "472 554 625 814 914",
    "bottle": "440 720 737 898-899 901 907",
    "car": "436 511 817",
    "cat": "281-286",
    "chair": "423 559 765 857",
    "clock": "409 530 892",
    "dog": "152-191 193-203 205-226 228-241 243-250 252-257 259 261-263 265-268",
    "elephant": "385-386",
    "keyboard": "508 878",
    "knife": "499",
    "oven": "766",
    "truck": "555 569 656 675 717 734 864 867",
}
CATEGORY_OF = {
    index: name
    for name, ranges in _RANGES.items()
    for ends in (part.split("-") for part in ranges.split())
    for index in range(int(ends[0]), int(ends[-1]) + 1)
}
CLASSES = list(CATEGORY_OF)
_MEMBERS = np.array([[category == name for category in CATEGORY_OF.values()] for name in CATEGORIES])
REMEDY = "The comparison with people needs an ImageNet-1k classifier or CLIP, such as imagenet-rn50 or clip-vit-b16."


@dataclass(frozen=True)
class Readout:
    model: Model
    before: Model | None  # what a fine-tuned model started from
    logits: Callable[[Float32], Float32]  # of CLASSES, from the outputs of either backbone
    words: str

    def decide(self, model: Model, images: Images) -> Indices:
        """An index into CATEGORIES for each image. Close calls are scored again in fp32."""
        # Of 16 categories, many are close without being in doubt, so only the errors that are met set the band.
        scores = settled_scores(model, images, lambda outputs: category_scores(self.logits(outputs)), band=0)
        model.check_finite(scores.max(axis=1))
        return scores.argmax(axis=1)


def category_scores(logits: Float32) -> Float32:
    """The log of the mean probability of each category's classes, but for a constant that all share."""
    return np.stack([special.logsumexp(logits[:, own], axis=1) - np.log(own.sum()) for own in _MEMBERS], axis=1)


def readout_of(model: Model) -> Readout:
    """Its own 1,000 outputs, or else the classifier or the text tower that its weights were published with."""
    before = _pretrained(model) if model.training else None
    origin = before or model
    if origin.head is not None:
        readout = Readout(model, before, partial(_own_logits, origin), "its own 1,000 outputs")
        readout.logits(origin.embeddings(_Blank()))  # refuses before anything is downloaded
    else:
        readout = _published(model, before)
    words = f"{model.name} answers through {readout.words}"
    if before:
        words += f". That readout is {before.name}’s, put unchanged on the tuned backbone"
    size = model.preprocessing.size
    shown = "as they are" if size == 224 else f"whole, resized to {size} px"
    scoring = "Each of the 16 categories scores the mean probability of its ImageNet classes"
    return replace(readout, words=f"{words}. {scoring}, and the images go in {shown}.")


def _pretrained(model: Model) -> Model:
    try:
        before = before_tuning(model)
    except Unavailable:
        raise
    except ProbeError as error:
        raise Unsuitable(
            f"The model that {model.name} was tuned from cannot be loaded for its readout. {error}"
        ) from error
    if before.architecture != model.architecture:
        raise Unsuitable(f"{before.name} is not the model that {model.name} was tuned from. {REMEDY}")
    return before


def _own_logits(model: Model, outputs: Float32) -> Float32:
    with torch.no_grad():
        logits = model.logits_from(outputs).cpu().numpy()
    if (count := logits[0].size) != IMAGENET:
        remedy = "If one is a background class, drop it in your module." if count == IMAGENET + 1 else REMEDY
        raise Unsuitable(f"{model.name} gives {count:,} outputs, not ImageNet-1k's 1,000. {remedy}")
    return logits[:, CLASSES]


def _published(model: Model, before: Model | None) -> Readout:
    origin = before or model
    architecture, tag = origin.architecture, published_tag(origin)
    if architecture is None or tag is None:
        raise Unsuitable(
            f"{origin.name} has no classifier, and none is known for it: it starts from random weights, or from a "
            f"file. {REMEDY}"
        )
    if zero_shot.has_text_tower(architecture):
        towers, prompts = zero_shot.towers_of(architecture, tag), zero_shot.imagenet_prompts(CLASSES)
        clip_head = cache(lambda: zero_shot.Head(zero_shot.prompt_weights(towers, prompts, model.cache)))
        return Readout(model, before, lambda outputs: clip_head()(torch.tensor(outputs)).numpy(), zero_shot.WORDS)
    classes = backbones.timm_config(architecture.name, tag).num_classes
    if classes != IMAGENET or "in1k" not in tag:  # timm also lists 1,000 classes for some weights without a head
        head = "no classifier" if classes in (0, IMAGENET) else f"a head of {classes:,} classes"
        raise Unsuitable(f"{origin.name} has {head}. {REMEDY}")
    whole, whole_before = with_timm_head(model, tag, IMAGENET), before and with_timm_head(before, tag, IMAGENET)
    words = "the published ImageNet-1k classifier"
    return Readout(whole, whole_before, lambda logits: logits[:, CLASSES], words)


class _Blank:
    def __len__(self) -> int:
        return 1

    def images(self, rows: Indices) -> Pixels:
        return np.zeros((len(rows), 224, 224, 3), np.uint8)
