"""What a checkpoint says about its model. Plain data, readable without torch."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Positive = Annotated[float, Meta(gt=0)]


class Architecture(Struct, frozen=True):
    library: Literal["timm", "open_clip"]
    name: str
    outputs: int = 0  # the width of a CLIP projection, which timm treats as the classifier
    image_size: int | None = None  # only where it differs from the library's
    quick_gelu: bool = False  # for open_clip; timm says so in the name


class Preprocessing(Struct, frozen=True):
    """The whole picture is resized to `size`, never cropped; then (value / 255 - mean) / std."""

    mean: tuple[float, float, float]
    std: tuple[Positive, Positive, Positive]
    size: int = 224


class Validation(Struct, frozen=True):
    step: int
    accuracy: float
    loss: float
    trials: int


class Training(Struct, frozen=True):
    model: str
    stimuli: str
    recipe: dict[str, Any]
    seed: int
    run_key: str  # equal for runs that differ in nothing but the machine
    objects: list[str]  # the ids of the training objects
    seen: list[str]  # keys of all that training and validation showed, in this run or an earlier one
    notes: list[str]
    losses: list[float]  # one for each step
    validations: list[Validation]
    device: str
    precision: str
    processes: int
    seconds: float
    command: str
    like_the_papers: bool = True  # all weights were tuned, on a built-in set at the paper's sizes
    weights_seed: int = 0  # drew the starting weights, if they were random
