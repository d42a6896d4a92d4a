"""What a checkpoint says about its model. Plain data, readable without torch."""

from pathlib import PurePath
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, convert

from probe.stimuli.options import HoldOut
from probe.stimuli.transforms.meaning import Meaning

Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]
Size = Annotated[int, Meta(ge=16, le=2048)]
Activation = Literal["gelu", "quick_gelu", "gelu_tanh", "relu", "silu"]
Pooling = Literal["token", "mean", "token+mean", "pooler"]


class ViTShape(Struct, frozen=True, tag="vit", kw_only=True):
    width: Count
    depth: Count
    patch: Count
    hidden: Count  # the outputs of an MLP's first layer
    heads: Count = 1
    activation: Activation = "gelu"
    pooling: Pooling = "token"
    gated: bool
    qkv_bias: bool
    layer_scale: bool
    registers: int
    prefix_positions: bool  # the class and register tokens have position embeddings too
    pre_norm: bool
    final_norm: Literal["before_pooling", "after_pooling", "none"]
    epsilon: Positive

    def __str__(self) -> str:
        return f"{self.depth} blocks of width {self.width} on {self.patch} px patches"


class ResNetShape(Struct, frozen=True, tag="resnet", kw_only=True):
    stem: Count
    depths: tuple[Count, ...]
    widths: tuple[Count, ...]
    bottleneck: bool
    groups: Count
    group_width: Count
    strides_first: bool  # in a bottleneck's first convolution, rather than its second
    first_stage_strides: bool

    def __str__(self) -> str:
        return f"{'+'.join(map(str, self.depths))} blocks ending at width {self.widths[-1]}"


class ClipResNetShape(Struct, frozen=True, tag="clip_resnet"):
    width: Count
    depths: tuple[Count, ...]

    def __str__(self) -> str:
        return f"{'+'.join(map(str, self.depths))} blocks ending at width {32 * self.width}"


class TransformersShape(Struct, frozen=True, tag="transformers", kw_only=True):
    config: str  # its config.json
    classifies: bool  # it is the family's classifier, without the last layer
    has_pooler: bool  # False if the file lacked the family's
    takes_bgr: bool


class Architecture(Struct, frozen=True):
    library: Literal["timm", "open_clip", "transformers"]
    name: str
    outputs: int = 0  # the width of a CLIP projection, which timm treats as the classifier
    image_size: int | None = None  # only where it differs from the library's
    quick_gelu: bool = False  # for open_clip; timm says so in the name
    # For a network read from its tensors. Its `name` is then a family, which no release takes for a timm name.
    shape: ViTShape | ResNetShape | ClipResNetShape | TransformersShape | None = None

    def describe(self) -> str:
        return f"a {self.name} of {self.shape}" if self.shape and self.library != "transformers" else self.name


class Preprocessing(Struct, frozen=True):
    """The whole picture is resized to `size`, never cropped; then (value / 255 - mean) / std."""

    mean: tuple[float, float, float]
    std: tuple[Positive, Positive, Positive]
    size: int = 224


class Hints(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What the user says of a checkpoint from elsewhere. Each is a flag of the same name."""

    model: str | None = None
    activation: Activation | None = None
    heads: Count | None = None
    pooling: Pooling | None = None
    epsilon: Annotated[float, Meta(gt=0, lt=1)] | None = None
    normalization: str | None = None
    size: Size | None = None
    labels: str | None = None
    part: str | None = None


class Origin(Struct, frozen=True):
    """How a checkpoint from elsewhere was read."""

    source: str
    hints: Hints
    notes: list[str]  # what was found, given and assumed

    @property
    def is_repository(self) -> bool:
        """A file or a folder is recorded by its absolute path."""
        return not PurePath(self.source).is_absolute()


class AblationRecord(Struct, frozen=True, kw_only=True):
    """Which heads give their mean, and over what. With the intact model, it is enough to ablate it again."""

    heads: list[str]  # such as "4.0"
    stimuli: str  # the name of the set that the sample is from
    source: str | None  # what loads that set; None if it was given in memory
    options: dict[str, Any]  # of the loading
    images: int
    pixels: str  # a hash of the sample, as the model saw it
    intact_name: str
    intact_weights: str

    def describe(self) -> str:
        heads = ", ".join(self.heads)
        subject = f"Head {heads} gives its" if len(self.heads) == 1 else f"Heads {heads} give their"
        return f"{subject} mean output at each token position, over {self.images:,} images of {self.stimuli}."

    def call(self) -> str:
        """In Python, where `model` is the intact one."""
        over = repr(self.source) if self.source else f"<the set {self.stimuli}>"
        options = [f"{name}={value!r}" for name, value in self.options.items()]
        return f"probe.ablate({', '.join(['model', repr(','.join(self.heads)), over, *options])})"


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
    origin: Origin | None = None  # of the starting weights, if they came from elsewhere
    origin_weights: str = ""  # their identity, by which a changed file is noticed
    only_validated: list[str] | None = None  # those of `seen` that no run was trained on; None if that was not kept
    hold_out: HoldOut = "objects"

    @property
    def meaning(self) -> Meaning:
        """What its last run called "same"."""
        return convert(self.recipe, Meaning)
