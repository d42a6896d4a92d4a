"""The model: a backbone, a head and their preprocessing. Every analysis runs images through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from probe.errors import ProbeError, Unsuitable, unknown
from probe.models.cache import Floats
from probe.models.records import Architecture, Origin, Preprocessing, Training
from probe.models.runner import Images, Indices, Patch, Runner, fingerprint
from probe.models.runtime import Runtime, evaluating
from probe.models.sites import EMBEDDING, Site, find_sites

# Rounding errors are heavy-tailed, and largest where the model is least sure. So the CHECKED margins nearest
# to zero are scored again in fp32, and then all within BAND (a share of the margins' own scale), held between
# two multiples of the largest error that has been met.
CHECKED, BAND, SAFETY = 16, 0.3, (4, 16)


@dataclass(eq=False, repr=False)
class Model:
    name: str
    backbone: nn.Module
    head: nn.Module | None  # from the backbone's output to the logits (different, same)
    preprocessing: Preprocessing
    runtime: Runtime
    architecture: Architecture | None = None  # None for the user's own module
    training: Training | None = None
    cache: bool = True
    origin: Origin | None = None  # for a checkpoint from elsewhere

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
        return frozenset(self.training.seen if self.training else ())

    @property
    def judges_pairs(self) -> bool:
        """Whether it has a same-different head, and not none or a classifier's."""
        return self.head is not None and getattr(self.head, "out_features", 2) <= 2

    def fingerprint(self) -> str:
        return fingerprint(self.backbone.state_dict(), self.head.state_dict() if self.head else {})

    def margins(self, stimuli: Images, patch: Mapping[str, Patch] | None = None) -> Floats:
        """The "same" logit minus the "different" logit. Close calls are scored again in fp32."""
        if not self.judges_pairs:
            raise Unsuitable(
                f"{self.name} has no same-different head. Fine-tune it first: "
                f"probe train --model {self.origin.source if self.origin else self.name} --stimuli SQU --out ckpt.pt"
            )
        margins = self._margins(Runner(self, self.runtime, patch=patch or {}).run(stimuli)[EMBEDDING])
        if self.runtime.precision != "fp32":
            # A margin that overflowed counts as zero, so it is scored again too.
            distance = np.nan_to_num(abs(margins), posinf=0)
            band, doubtful, error = BAND * np.quantile(distance, 0.95), np.argsort(distance)[:CHECKED], 0.0
            runner = Runner(self, self.runtime.exact, patch=patch or {})
            while len(doubtful):
                exact = self._margins(runner.run(stimuli, doubtful)[EMBEDDING])
                error = max(error, np.nan_to_num(abs(exact - margins[doubtful]), posinf=0).max())
                margins[doubtful], distance[doubtful] = exact, np.inf
                doubtful = np.flatnonzero(distance <= np.clip(band, *np.multiply(SAFETY, error)))
        return self._finite(margins)

    def features(self, stimuli: Images, layers: Sequence[str]) -> dict[str, Floats]:
        """One vector for each image at each of these `layers`, from a single pass.

        A ViT block gives its class token, and a CNN stage its mean over positions.
        """
        for layer in layers:
            if layer not in (*self.layers, EMBEDDING):
                raise unknown("layer", layer, self.layers)
        found = Runner(self, self.runtime, layers).run(stimuli)
        return {layer: self._finite(found[layer]) for layer in layers}

    def embeddings(self, stimuli: Images, layer: str = EMBEDDING) -> Floats:
        """By default the backbone's output. For CLIP that follows the projection; `before_projection` does not."""
        return self.features(stimuli, [layer])[layer]

    def record(self, stimuli: Images, sites: Sequence[str]) -> dict[str, Floats]:
        """The whole activations at the named sites, [rows, *site.axes]."""
        recorded: dict[str, Floats] = {}

        def keep(name: str, activation: Tensor, rows: Indices) -> None:
            if name not in recorded:
                recorded[name] = np.empty((len(stimuli), *activation.shape[1:]), np.float32)
            recorded[name][rows] = activation.float().cpu().numpy()

        Runner(self, self.runtime, patch={name: partial(keep, name) for name in sites}).run(stimuli)
        return recorded

    def _margins(self, outputs: Floats) -> Floats:
        assert self.head is not None
        with torch.no_grad(), evaluating(self.head):
            logits: Floats = self.head(torch.from_numpy(outputs).to(self.runtime.device)).cpu().numpy()
        logits = logits.reshape(len(outputs), -1)
        if logits.shape[1] > 2:
            raise Unsuitable(f"{self.name} gives {logits.shape[1]} outputs. A same-different model gives 1 or 2.")
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits[:, 0]

    def _finite(self, values: Floats) -> Floats:
        if not np.isfinite(values).all():
            raise ProbeError(f"{self.name} gives outputs that are not finite. Check its weights for NaN.")
        return values
