"""The network: what it takes to run images through a model. `Model` adds its task, its history and its answers."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from probe.arrays import Float32
from probe.errors import ProbeError, Unsuitable
from probe.models.metadata import Architecture, Preprocessing
from probe.models.running.runtime import Runtime, evaluating
from probe.models.sites import Site, find_sites


@dataclass(eq=False, repr=False)
class Network:
    name: str
    backbone: nn.Module
    head: nn.Module | None  # from the backbone's output to logits
    preprocessing: Preprocessing
    runtime: Runtime
    architecture: Architecture | None = None  # None for the user's own module
    cache: bool = field(default=True, kw_only=True)

    @property
    def sites(self) -> dict[str, Site]:
        has_projection = bool(self.architecture and self.architecture.outputs)
        return find_sites(self.backbone, self.preprocessing.size, has_projection)

    def logits_from(self, outputs: Tensor | Float32) -> Tensor:
        """From the backbone's outputs, through the head, in fp32: [images, logits]."""
        assert self.head is not None
        if isinstance(outputs, np.ndarray):
            outputs = torch.from_numpy(outputs).to(self.runtime.device)
        with evaluating(self.head), self.runtime.exact.arithmetic():
            return self.head(outputs).reshape(len(outputs), -1)

    def margins_from(self, outputs: Tensor | Float32) -> Tensor:
        """Logit 1 minus logit 0. A single logit is the margin itself."""
        logits = self.logits_from(outputs)
        if logits.shape[1] > 2:
            raise Unsuitable(
                f"{self.name} gives {logits.shape[1]} outputs, and a model of two choices gives 1 or 2. "
                "For more choices, load the module with its task: probe.load(module, task=...)."
            )
        return _margins(logits)

    def leads_from(self, outputs: Tensor | Float32, label: int) -> Tensor:
        """The log-odds of one choice against all the others. With two, that is the margin, signed towards it."""
        logits = self.logits_from(outputs)
        if logits.shape[1] <= 2:
            return _margins(logits) if label == 1 else -_margins(logits)
        rivals = torch.cat([logits[:, :label], logits[:, label + 1 :]], dim=1)
        return logits[:, label] - rivals.logsumexp(dim=1)

    def check_finite(self, values: Float32) -> None:
        if not np.isfinite(values).all():
            raise ProbeError(f"{self.name} gives outputs that are not finite. Check its weights for NaN.")


def _margins(logits: Tensor) -> Tensor:
    return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits[:, 0]
