"""The model: a network that is also an observer. Every analysis runs images through here."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from probe.arrays import AnyFloat, Float32, Ints
from probe.errors import ProbeError, Unsuitable, unknown
from probe.files import StrPath
from probe.models.hooks import Patch, as_hook
from probe.models.mean_heads import Ablation
from probe.models.metadata import Origin, Training
from probe.models.running.fp32_recheck import settled_scores
from probe.models.running.network import Network
from probe.models.running.recorder import Recorder
from probe.models.running.resizing import Images, Joined
from probe.models.running.runner import Runner, fingerprint
from probe.models.sites import EMBEDDING, has_hooks, hooked
from probe.observers import Answers, Observer
from probe.stimuli import StimulusSet
from probe.stimuli.options import HoldOut
from probe.stimuli.pictures.loose import Given, LoosePictures
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.tasks import CLASSIFY, SAME_DIFFERENT, TASKS, Task
lazy from probe.models.lens import HookedModel


@dataclass(eq=False, repr=False)
class Model(Network, Observer):
    has_insides: ClassVar[bool] = True

    training: Training | None = None
    origin: Origin | None = None  # for a checkpoint from elsewhere
    as_loaded: tuple[str, str] = ("", "")  # its name and fingerprint then, since a user can change both
    task: Task = SAME_DIFFERENT  # its head gives a logit for each choice
    output_names: tuple[str, ...] = ()  # of a head that probe did not train, if they are known
    ablation: Ablation | None = None

    def __post_init__(self) -> None:
        # Here, so that it also holds when `replace` gives the model another network, such as a whole classifier.
        if self.ablation:
            self.backbone = self.ablation.applied_to(self.backbone)

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.runtime.device} in {self.runtime.precision}>"

    @property
    def intact_name(self) -> str:
        """Its name without any ablation."""
        return self.ablation.record.intact_name if self.ablation else self.name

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
        return self._seen_in_training | self.ablation.seen if self.ablation else self._seen_in_training

    @property
    def _seen_in_training(self) -> frozenset[str]:
        training = self.training
        if training is None:
            is_published = self.architecture is not None and self.origin is None
            return frozenset(() if is_published else [UNRECORDED])
        is_recorded = training.objects and training.origin is None
        return frozenset(training.seen if is_recorded else [*training.seen, UNRECORDED])

    @property
    def training_is_known(self) -> bool:
        # A user's file may have been tuned, and saved without its head.
        may_be_tuned = self.origin is not None and (self.can_answer or not self.origin.is_repository)
        return self.architecture is not None and not may_be_tuned and not (self.training and self.training.origin)

    @property
    def input_size(self) -> int:
        return self.preprocessing.size

    @property
    def can_answer(self) -> bool:
        """Whether it has a head for its task, and not none or another classifier's."""
        if self.head is None:
            return False
        choices = len(self.task.choices)
        logits = getattr(self.head, "out_features", choices)
        return logits == choices or (logits == 1 and choices == 2)

    @property
    def has_published_classes(self) -> bool:
        """Whether it answers with classes that probe did not train it on, so that no folder need have them."""
        return self.task.classifies and bool(self.output_names) and self.training is None

    @property
    def is_hooked(self) -> bool:
        return has_hooks(self.backbone) or (self.head is not None and has_hooks(self.head))

    @property
    def judges_pairs(self) -> bool:
        return self.task == SAME_DIFFERENT and self.can_answer

    @property
    def hold_out(self) -> HoldOut:
        """What its training kept apart, and so what a test of it does by default."""
        return self.training.hold_out if self.training else "objects"

    def lacks_head(self, task: str, stimuli: StrPath | None = None) -> Unsuitable:
        """The error that says how to get a head for the task of this name."""
        lack = f"{self.name} has no {task} head."
        if self.architecture is None:
            return Unsuitable(f"{lack} If its outputs are the choices, say so: probe.load(module, task=stimuli.task).")
        origin = self.origin or (self.training and self.training.origin)
        source = origin.source if origin else self.training.model if self.training else self.intact_name
        if task not in (*TASKS, CLASSIFY):
            how = f'probe.train("{source}", probe.stimuli.load(folder, task=...), out="ckpt.pt")'
        else:
            named = [] if task == SAME_DIFFERENT.name else ["--task", task]
            trained_on = os.fspath(stimuli or ("FOLDER" if task == CLASSIFY else "SQU"))
            how = shlex.join(["probe", "train", "--model", source, *named, "--stimuli", trained_on, "--out", "ckpt.pt"])
        return Unsuitable(f"{lack} Fine-tune it first: {how}")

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
        if self.ablation:
            record["ablation"] = self.ablation.record
        return record | {"origin": self.origin} if self.origin else record

    def answer(self, stimuli: Images | Given) -> Answers:
        return Answers.from_scores(self.scores(stimuli))

    def answer_all(self, sets: Sequence[StimulusSet]) -> list[Answers]:
        joined = Joined(sets)
        return [Answers.from_scores(part) for part in np.split(self.scores(joined), joined.starts[1:-1])]

    def fingerprint(self) -> str:
        means = self.ablation.state() if self.ablation else {}
        return fingerprint(self.backbone.state_dict(), self.head.state_dict() if self.head else {}, means)

    def marked_as_loaded(self) -> Self:
        """Call this on a model that has just been loaded or trained."""
        self.as_loaded = self.name, self.fingerprint()
        return self

    def scores(self, stimuli: Images | Given) -> Float32:
        """[rows, choices]: the logits, or for two choices 0 and the margin. Close calls are scored again in fp32."""
        if not self.can_answer:
            raise self.lacks_head(self.task.name)
        scores = settled_scores(self, self._images(stimuli), self.scores_from)
        self.check_finite(scores)
        return scores

    @torch.no_grad()
    def scores_from(self, outputs: Tensor | Float32) -> Float32:
        """As `scores`, from the backbone's outputs."""
        choices = len(self.task.choices)
        if choices == 2:
            margins = self.margins_from(outputs).cpu().numpy()
            return np.column_stack([np.zeros_like(margins), margins])
        logits = self.logits_from(outputs).cpu().numpy()
        if logits.shape[1] != choices:
            raise Unsuitable(
                f"{self.name} gives {logits.shape[1]} outputs. It needs one for each choice of {self.task.describe()}."
            )
        return logits

    def margins(self, stimuli: Images | Given, patch: Mapping[str, Patch] | None = None) -> Float32:
        """The logit of label 1 minus that of label 0: "same" minus "different"."""
        if len(self.task.choices) != 2:
            raise Unsuitable(f"A margin needs two choices, and {self.name} has {self.task.describe()}. Use `scores`.")
        with self.patching(patch) if patch else nullcontext():
            return self.scores(stimuli)[:, 1].copy()

    def features(self, stimuli: Images | Given, layers: Sequence[str]) -> dict[str, Float32]:
        """One vector for each image at each of these `layers`, from a single pass.

        A ViT block gives its class token. One that has none, and a CNN stage, give the mean over positions.
        """
        for layer in layers:
            if layer not in (*self.layers, EMBEDDING):
                raise unknown("layer", layer, self.layers)
        found = Runner(self, self.runtime, layers).run(self._images(stimuli))
        for layer in layers:
            self.check_finite(found[layer])
        return {layer: found[layer] for layer in layers}

    def embeddings(self, stimuli: Images | Given, layer: str = EMBEDDING) -> Float32:
        """By default the backbone's output. For CLIP that follows the projection; `before_projection` does not."""
        return self.features(stimuli, [layer])[layer]

    def record(self, stimuli: Images | Given, sites: Sequence[str]) -> dict[str, Float32]:
        """The whole activations at the named sites, [rows, *site.axes]."""
        with self.recording(sites) as recorded:
            Runner(self, self.runtime).run(self._images(stimuli))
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
        return HookedModel(self)

    def _images(self, given: Images | Given) -> Images:
        return given if isinstance(given, Images) else LoosePictures.of(given, self.input_size)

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


def surprise(scores: AnyFloat, labels: Ints | int) -> AnyFloat:
    """For each row of [rows, choices], minus the log of the probability that its scores give to the label."""
    of_label = scores[np.arange(len(scores)), labels]
    return np.logaddexp.reduce(scores - of_label[:, None], axis=1)
