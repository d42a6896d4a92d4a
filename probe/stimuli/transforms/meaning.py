"""What "same" means in training, and how much the objects vary."""

from typing import Literal

from msgspec import Struct

Transform = Literal["mirrored", "rotated", "stretched", "resized", "edited", "rearranged"]
Variety = Literal["size", "form", "stroke", "fill"]

NEED_A_CONTOUR = {"rearranged", "form", "stroke", "fill"}


class Meaning(Struct, frozen=True):
    """A transform in neither list never occurs, so the model is left to make of it what it will."""

    different: tuple[Transform, ...] = ()
    same: tuple[Transform, ...] = ()
    vary: tuple[Variety, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.different or self.same or self.vary)
