"""The model: a backbone, a head and their preprocessing. Every analysis runs images through here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from probe.arrays import Float32
from probe.errors import ProbeError, Unsuitable, unknown
from probe.models.hooks import Patch, as_hook
from probe.models.metadata import Architecture, Origin, Preprocessing, Training
from probe.models.running.fp32_recheck import CHECKED, settle
from probe.models.running.recorder import Recorder
from probe.models.running.resizing import Images, Joined
from probe.models.running.runner import Runner, fingerprint
from probe.models.running.runtime import Runtime, evaluating
from probe.models.sites import EMBEDDING, Site, find_sites, has_hooks, hooked
from probe.observers import Answers, Observer
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.tasks import SAME_DIFFERENT, Task


@dataclass(eq=False, repr=False)
class Model(Observer):
    has_insides: ClassVar[bool] = True

    name: str
    backbone: nn.Module
    head: nn.Module | None  # from the backbone's output to a logit for each choice of the task
    preprocessing: Preprocessing
    runtime: Runtime
    architecture: Architecture | None = None  # None for the user's own module
    training: Training | None = None
    cache: bool = True
    origin: Origin | None = None  # for a checkpoint from elsewhere
    as_loaded: tuple[str, str] = ("", "")  # its name and fingerprint then, since a user can change both
    task: Task = SAME_DIFFERENT

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.runtime.device} in {self.runtime.precision}>"

    @property
    def sites(self) -> dict[str, Site]:
        has_projection = bool(self.architecture and self.architecture.outputs)
        return find_sites(self.backbone, self.preprocessing.size, has_projection)

    @property
    def layers(self) -> list[str]:
        """Where `features` can be read, from input to output. Empty for a module that gives only logits."""
        if isinstance(self.head, nn.Identity):
            return []
        return [*(name for name, site in self.sites.items() if site.pooling), EMBEDDING]

    @property
    def patch_size(self) -> int | None:
        """In pixels of the model's input; None if it does not cut its input into patches, as a ViT does."""
        convolutions = (part for part in self.backbone.modules() if isinstance(part, nn.Conv2d))
        return next((c.stride[0] for c in convolutions if c.kernel_size == c.stride and c.stride[0] >= 8), None)

    @property
    def seen(self) -> frozenset[str]:
        """Keys of the objects and images that this model must not be tested on."""
        training = self.training
        if training is None:
            is_published = self.architecture is not None and self.origin is None
            return frozenset(() if is_published else [UNRECORDED])
        is_recorded = training.objects and training.origin is None
        return frozenset(training.seen if is_recorded else [*training.seen, UNRECORDED])

    @property
    def training_is_known(self) -> bool:
        comes_tuned = self.origin is not None and self.can_answer
        return self.architecture is not None and not comes_tuned and not (self.training and self.training.origin)

    @property
    def input_size(self) -> int:
        return self.preprocessing.size

    @property
    def can_answer(self) -> bool:
        return self.judges_pairs

    @property
    def is_hooked(self) -> bool:
        return has_hooks(self.backbone) or (self.head is not None and has_hooks(self.head))

    @property
    def judges_pairs(self) -> bool:
        """Whether it has a same-different head, and not none or a classifier's."""
        return self.head is not None and getattr(self.head, "out_features", 2) <= 2

    def describe(self) -> dict[str, Any]:
        training = msgspec.to_builtins(self.training)
        if training:
            del training["seen"], training["only_validated"]
            training["objects"] = len(training["objects"])
        record = {
            "device": self.runtime.hardware,
            "precision": self.runtime.precision,
            "weights": self.fingerprint(),
            "hooks": self._hooks(),
            "architecture": self.architecture,
            "preprocessing": self.preprocessing,
            "training": training,
        }
        return record | {"origin": self.origin} if self.origin else record

    def answer(self, stimuli: Images) -> Answers:
        return Answers.from_scores(self.margins(stimuli))

    def answer_all(self, sets: Sequence[StimulusSet]) -> list[Answers]:
        joined = Joined(sets)
        return [Answers.from_scores(part) for part in np.split(self.margins(joined), joined.starts[1:-1])]

    def fingerprint(self) -> str:
        return fingerprint(self.backbone.state_dict(), self.head.state_dict() if self.head else {})

    def marked_as_loaded(self) -> Self:
        """Call this on a model that has just been loaded or trained."""
        self.as_loaded = self.name, self.fingerprint()
        return self

    def margins(self, stimuli: Images, patch: Mapping[str, Patch] | None = None) -> Float32:
        """The "same" logit minus the "different" logit. Close calls are scored again in fp32."""
        if not self.judges_pairs:
            raise Unsuitable(
                f"{self.name} has no same-different head. Fine-tune it first: "
                f"probe train --model {self.origin.source if self.origin else self.name} --stimuli SQU --out ckpt.pt"
            )
        if patch:
            with self.patching(patch):
                return self.margins(stimuli)
        runtime = self.runtime if len(stimuli) > CHECKED else self.runtime.exact  # so few would all be scored again
        margins = self._margins(Runner(self, runtime).run(stimuli)[EMBEDDING])
        if runtime.precision != "fp32":
            exact = Runner(self, self.runtime.exact)
            settle(margins, lambda rows: self._margins(exact.run(stimuli, rows)[EMBEDDING]))
        return self._finite(margins)

    def features(self, stimuli: Images, layers: Sequence[str]) -> dict[str, Float32]:
        """One vector for each image at each of these `layers`, from a single pass.

        A ViT block gives its class token, and a CNN stage its mean over positions.
        """
        for layer in layers:
            if layer not in (*self.layers, EMBEDDING):
                raise unknown("layer", layer, self.layers)
        found = Runner(self, self.runtime, layers).run(stimuli)
        return {layer: self._finite(found[layer]) for layer in layers}

    def embeddings(self, stimuli: Images, layer: str = EMBEDDING) -> Float32:
        """By default the backbone's output. For CLIP that follows the projection; `before_projection` does not."""
        return self.features(stimuli, [layer])[layer]

    def record(self, stimuli: Images, sites: Sequence[str]) -> dict[str, Float32]:
        """The whole activations at the named sites, [rows, *site.axes]."""
        with self.recording(sites) as recorded:
            Runner(self, self.runtime).run(stimuli)
        return recorded

    def patching(self, patch: Mapping[str, Patch]) -> AbstractContextManager[None]:
        """Inside the block, every pass calls `patch[site](activation, rows)` and goes on with what that returns."""
        return hooked(self.backbone, self.sites, {site: as_hook(each) for site, each in patch.items()})

    @contextmanager
    def recording(self, sites: Sequence[str]) -> Iterator[dict[str, Float32]]:
        """Yields a dict that fills with the activations of the set that runs in the block, or of the last one.

        The block runs in fp32. Any row may become a close call once it is patched in, and scoring that again
        could not undo the rounding in a recording.
        """
        sites = [sites] if isinstance(sites, str) else sites
        with (
            self._in_fp32(),
            closing(Recorder(len(sites))) as recorder,
            hooked(self.backbone, self.sites, {site: partial(recorder.keep, site) for site in sites}),
        ):
            yield recorder.recorded

    def lens(self) -> nn.Module:
        """This model as a TransformerLens `HookedRootModule`, in fp32, with a hook point for each site."""
        if not find_spec("transformer_lens"):
            raise ProbeError('This needs TransformerLens. In a clone of probe, run: pip install ".[lens]"')
        from probe.models.lens import HookedModel

        return HookedModel(self)

    def margins_from(self, outputs: Tensor) -> Tensor:
        """From the backbone's outputs, through the head."""
        assert self.head is not None
        with evaluating(self.head), self.runtime.exact.arithmetic():
            logits: Tensor = self.head(outputs).reshape(len(outputs), -1)
        if logits.shape[1] > 2:
            raise Unsuitable(f"{self.name} gives {logits.shape[1]} outputs. A same-different model gives 1 or 2.")
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits[:, 0]

    def _hooks(self) -> list[str]:
        """Where each is, and the number that torch gave it. What a hook does cannot be known, but a new one can."""
        parts = {"backbone": self.backbone, "head": self.head}
        return [
            f"{path} #{number}"
            for prefix, part in parts.items()
            if part is not None
            for path, module in part.named_modules(prefix=prefix)
            for number in (*module._forward_pre_hooks, *module._forward_hooks)
        ]

    @contextmanager
    def _in_fp32(self) -> Iterator[None]:
        usual, self.runtime = self.runtime, self.runtime.exact
        try:
            yield
        finally:
            self.runtime = usual

    def _margins(self, outputs: Float32) -> Float32:
        with torch.no_grad():
            return self.margins_from(torch.from_numpy(outputs).to(self.runtime.device)).cpu().numpy()

    def _finite(self, values: Float32) -> Float32:
        if not np.isfinite(values).all():
            raise ProbeError(f"{self.name} gives outputs that are not finite. Check its weights for NaN.")
        return values
