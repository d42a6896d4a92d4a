"""What the cosine observer needs of an encoder, and the simplest one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from PIL import Image

from probe.arrays import Float32

EMBEDDING = "embedding"
PIXELS = "pixels"


class Encoder(Protocol):
    """A `Model` is one."""

    name: str

    @property
    def layers(self) -> list[str]: ...
    @property
    def seen(self) -> frozenset[str]: ...
    @property
    def training_is_known(self) -> bool: ...
    @property
    def input_size(self) -> int | None: ...
    @property
    def patch_size(self) -> int | None: ...
    def features(self, stimuli: Any, layers: Sequence[str]) -> dict[str, Float32]: ...
    def describe(self) -> dict[str, Any]: ...


@dataclass
class RawPixels:
    """Each picture's pixels, minus their mean. Otherwise the white canvas would make every cosine nearly 1."""

    side: int | None = None  # to shrink the pictures to
    name: str = PIXELS

    seen = frozenset[str]()
    training_is_known = True
    input_size = patch_size = None

    @property
    def layers(self) -> list[str]:
        return [EMBEDDING]

    def features(self, stimuli: Any, layers: Sequence[str]) -> dict[str, Float32]:
        pictures = (Image.fromarray(stimuli.images(np.array([row]))[0]) for row in range(len(stimuli)))
        if self.side:
            pictures = (each.resize((self.side, self.side), Image.Resampling.BOX) for each in pictures)
        values = np.array([np.asarray(each).ravel() for each in pictures], np.float32)
        return {EMBEDDING: values - values.mean(axis=1, keepdims=True)}

    def describe(self) -> dict[str, Any]:
        return {}
