"""What can be chosen about a stimulus set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from probe.errors import ProbeError, unknown

CANVAS = 224
OBJECT_SIZE = 64
OBJECTS = 1600
TRIALS = 6400

HoldOut = Literal["objects", "images"]  # what validation and the test must not share with training

LIMITS = {
    "objects": (2, 100_000),
    "trials": (2, 1_000_000),
    "object_size": (8, 1024),
    "canvas": (16, 2048),
    "stroke": (0.5, 64),
    "seed": (0, 2**32 - 1),
}
MAX_POOL_PIXELS = 1_000_000_000


class NotApplicable(ProbeError):
    def __init__(self, option: str, name: str) -> None:
        super().__init__(f"{flag(option)} does not apply to {name}. Leave it out.")
        self.option = option


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the set."""

    objects: int | None = None
    trials: int | None = None
    object_size: int | None = None
    canvas: int | None = None
    stroke: float | None = None
    seed: int = 0
    data: Path | None = None
    first: int = 0  # the number at which a generator of objects starts
    hold_out: HoldOut | None = None
    default_trials: int = TRIALS  # of each split of a design's own table

    def __post_init__(self) -> None:
        for name, (low, high) in LIMITS.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise ProbeError(f"{flag(name)} must be between {low:,} and {high:,}, not {value:,}.")
        if (self.objects or OBJECTS) * (self.object_size or OBJECT_SIZE) ** 2 > MAX_POOL_PIXELS:
            raise ProbeError("The objects would take more than 3 GB. Lower --objects or --object-size.")

    def refuse(self, name: str, *options: str) -> None:
        """An option that a set cannot honour is an error, since ignoring it would mislead."""
        for option in options:
            if getattr(self, option) is not None:
                raise NotApplicable(option, name)


def as_hold_out(word: str) -> HoldOut:
    choice: HoldOut
    for choice in get_args(HoldOut):
        if str(word).strip().lower() == choice:
            return choice
    raise unknown("--hold-out", str(word), get_args(HoldOut))


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
