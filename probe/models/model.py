"""The model: a backbone, a head and their preprocessing. Every analysis runs images through here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import timm
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor, nn

from probe.console import progress
from probe.errors import ProbeError, Unsuitable
from probe.models import cache as disk
from probe.models.cache import Floats
from probe.models.inputs import prepare
from probe.models.records import Architecture, Preprocessing, Training
from probe.models.runtime import Runtime
from probe.models.sites import Site, find_sites, has_hooks, hooked
from probe.models.vit import skipping_unread_tokens

Indices = NDArray[np.intp]
Patch = Callable[[Tensor, Indices], Tensor | None]
"""Gets an activation and the rows that its batch holds, and returns the replacement."""

# Rounding errors are heavy-tailed, and largest where the model is least sure. So the CHECKED margins nearest
# to zero are scored again in fp32, and then all within BAND (a share of the margins' own scale), held between
# two multiples of the largest error that has been met.
CHECKED, BAND, SAFETY = 16, 0.3, (4, 16)


class Images(Protocol):
    """Anything that gives pictures by row, as a stimulus set does."""

    def __len__(self) -> int: ...
    def images(self, rows: Indices, /) -> NDArray[np.uint8]: ...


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

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.runtime.device} in {self.runtime.precision}>"

    @property
    def sites(self) -> dict[str, Site]:
        return find_sites(self.backbone, self.preprocessing.size)

    @property
    def seen(self) -> frozenset[str]:
        """Keys of the objects and images that this model must not be tested on."""
        return frozenset(self.training.seen if self.training else ())

    def fingerprint(self) -> str:
        return fingerprint(self.backbone.state_dict(), self.head.state_dict() if self.head else {})

    def margins(self, stimuli: Images, patch: Mapping[str, Patch] | None = None) -> Floats:
        """The "same" logit minus the "different" logit. Its sign is always that of fp32."""
        rows = np.arange(len(stimuli))
        margins = self._margins(self._outputs(stimuli, rows, self.runtime, patch))
        if self.runtime.precision != "fp32":
            # A margin that overflowed counts as zero, so it is scored again too.
            distance = np.nan_to_num(abs(margins), posinf=0)
            band, doubtful, error = BAND * np.quantile(distance, 0.95), np.argsort(distance)[:CHECKED], 0.0
            while len(doubtful):
                exact = self._margins(self._outputs(stimuli, doubtful, self.runtime.exact, patch))
                error = max(error, np.nan_to_num(abs(exact - margins[doubtful]), posinf=0).max())
                margins[doubtful], distance[doubtful] = exact, np.inf
                doubtful = rows[distance <= np.clip(band, *np.multiply(SAFETY, error))]
        return self._finite(margins)

    def embeddings(self, stimuli: Images) -> Floats:
        """The backbone's output, [rows, width]. For CLIP, that is after the projection."""
        return self._finite(self._outputs(stimuli, np.arange(len(stimuli)), self.runtime))

    def record(self, stimuli: Images, sites: Sequence[str]) -> dict[str, Floats]:
        """The activations at the named sites, [rows, *site.axes]."""
        recorded: dict[str, Floats] = {}

        def keep(name: str, activation: Tensor, rows: Indices) -> None:
            if name not in recorded:
                recorded[name] = np.empty((len(stimuli), *activation.shape[1:]), np.float32)
            recorded[name][rows] = activation.float().cpu().numpy()

        self._outputs(stimuli, np.arange(len(stimuli)), self.runtime, {name: partial(keep, name) for name in sites})
        return recorded

    def _margins(self, outputs: Floats) -> Floats:
        if self.head is None:
            raise Unsuitable(
                f"{self.name} has no same-different head. "
                f"Fine-tune it first: probe train --model {self.name} --stimuli SQU --out ckpt.pt"
            )
        with torch.no_grad():
            logits: Floats = self.head(torch.from_numpy(outputs).to(self.runtime.device)).cpu().numpy()
        if logits.shape[1] > 2:
            raise Unsuitable(f"{self.name} gives {logits.shape[1]} outputs. A same-different model gives 1 or 2.")
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits[:, 0]

    def _finite(self, values: Floats) -> Floats:
        if not np.isfinite(values).all():
            raise ProbeError(f"{self.name} gives outputs that are not finite. Check its weights for NaN.")
        return values

    def _outputs(
        self, stimuli: Images, rows: Indices, runtime: Runtime, patch: Mapping[str, Patch] | None = None
    ) -> Floats:
        if not len(rows):
            raise ProbeError("There are no images to run. Pass a set with at least one trial.")
        # A hook may change the output or want the whole activation, and the user's code cannot be hashed.
        plain = self.architecture is not None and not patch and not has_hooks(self.backbone)
        context = self._cache_context(runtime) if plain and self.cache else None
        chunk = 64 if runtime.device.type == "cpu" else 512
        outputs = []
        with (
            progress(f"Running {self.name} in {runtime.precision}", len(rows)) as advance,
            self._forward(runtime, patch or {}, plain) as forward,
        ):
            for start in range(0, len(rows), chunk):
                some = rows[start : start + chunk]
                images = np.ascontiguousarray(stimuli.images(some))
                outputs.append(_through_cache(context, forward, images, some) if context else forward(images, some))
                advance(len(some))
        return np.concatenate(outputs)

    @contextmanager
    def _forward(
        self, runtime: Runtime, patch: Mapping[str, Patch], plain: bool
    ) -> Iterator[Callable[[NDArray[np.uint8], Indices], Floats]]:
        """Yield a function from any number of images to their outputs."""
        # A CPU is fastest when a batch's activations stay in its cache.
        large = sum(parameter.numel() for parameter in self.backbone.parameters()) > 15e6
        batch_size = {"cpu": 4 if large else 32, "cuda": 256}.get(runtime.device.type, 32)
        current: Indices

        def forward(images: NDArray[np.uint8], rows: Indices) -> Floats:
            nonlocal batch_size, current
            outputs, done = [], 0
            while done < len(rows):
                current = rows[done : done + batch_size]
                try:
                    batch = torch.from_numpy(images[done : done + batch_size]).to(runtime.device)
                    inputs = prepare(batch, self.preprocessing)
                    output = self.backbone(inputs if self.architecture else inputs.contiguous())
                    outputs.append(output.float().reshape(len(current), -1))
                    done += len(current)
                except torch.OutOfMemoryError:
                    if batch_size == 1:
                        raise
                    batch_size //= 2
            return torch.cat(outputs).cpu().numpy()

        def on_current_rows(function: Patch, activation: Tensor) -> Tensor | None:
            return function(activation, current)

        with ExitStack() as stack:
            stack.enter_context(runtime.inference(self.backbone))
            if plain:
                stack.enter_context(skipping_unread_tokens(self.backbone))
            elif patch:
                hooks = {name: partial(on_current_rows, function) for name, function in patch.items()}
                stack.enter_context(hooked(self.backbone, self.sites, hooks))
            yield forward

    def _cache_context(self, runtime: Runtime) -> str:
        weights = fingerprint(self.backbone.state_dict())
        versions = torch.__version__, timm.__version__
        parts = weights, self.backbone, self.preprocessing, runtime.precision, runtime.hardware, versions
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def fingerprint(*states: Mapping[str, Tensor]) -> str:
    """A hash of the names, shapes and values of tensors."""
    digest = xxhash.xxh3_128()
    for state in states:
        for name, tensor in state.items():
            digest.update(f"{name}{list(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _through_cache(
    context: str,
    forward: Callable[[NDArray[np.uint8], Indices], Floats],
    images: NDArray[np.uint8],
    rows: Indices,
) -> Floats:
    keys = [disk.key(context, image) for image in images]
    known = disk.get(keys)
    if missing := {key: position for position, key in enumerate(keys) if key not in known}:
        positions = list(missing.values())
        computed = dict(zip(missing, forward(images[positions], rows[positions]), strict=True))
        disk.put(computed)
        known |= computed
    return np.stack([known[key] for key in keys])
