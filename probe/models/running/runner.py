"""Runs images through a backbone: batching, precision, hooks and the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor, nn

from probe.arrays import Float32, Indices, Mask
from probe.code_digest import code_digest, is_users_own
from probe.console import progress
from probe.errors import ProbeError
from probe.models.hooks import batch_of
from probe.models.running import cache as disk
from probe.models.running.inputs import prepare
from probe.models.running.network import Network
from probe.models.running.own_cells import mean_of_cells, own_output
from probe.models.running.resizing import Images, adapted, few_at_a_time, fit, scaled_batch
from probe.models.running.runtime import Runtime, is_out_of_memory, smaller_batch
from probe.models.running.vit_shortcuts import lean_activations, needs_last_tokens, skipping_unread_tokens
from probe.models.sites import EMBEDDING, has_hooks, hooked, pooled


@dataclass
class Runner:
    """One pass, which gives a vector for each image at each of `layers`.

    `cells` marks some of a site's grid in each image, [images, rows, columns]. Their mean is the site's `own_output`.
    """

    model: Network
    runtime: Runtime
    layers: Sequence[str] = (EMBEDDING,)
    cells: Mapping[str, Mask] = field(default_factory=dict)

    def __post_init__(self) -> None:
        model, kind = self.model, self.runtime.device.type
        self._plain = is_known(model)
        usual = {"cpu": cpu_batch_size(model.backbone), "cuda": 256}.get(kind, 32)
        self._batch_size = scaled_batch(usual, model.preprocessing.size)
        self._chunk_size = scaled_batch(64 if kind == "cpu" else 512, model.preprocessing.size)
        self._stimuli: Images  # as it was given, which is how hooks know it from pass to pass
        self._rows: Indices  # of the batch that is running
        self._found: dict[str, Tensor] = {}

    def run(self, stimuli: Images, rows: Indices | None = None) -> dict[str, Float32]:
        self._stimuli, rows = stimuli, np.arange(len(stimuli)) if rows is None else rows
        if not len(rows):
            raise ProbeError("There are no images to run. Pass a set with at least one trial.")
        context = cache_context(self.model, self.runtime) if self._plain and self.model.cache else None
        outputs: dict[str, Float32] = {}
        with progress(f"Running {self.model.name} in {self.runtime.precision}", len(rows)) as advance, self._ready():
            source = adapted(stimuli, self.model.preprocessing.size)
            parts, start = few_at_a_time(source, rows, self._chunk_size), 0
            draw = one_ahead if self.runtime.device.type == "cuda" else map  # a CPU has no core to spare
            for some, drawn in zip(parts, draw(source.images, parts), strict=True):
                images = np.ascontiguousarray(drawn)
                chunk = self._through_cache(context, images, some) if context else self._forward(images, some)
                for layer, values in chunk.items():
                    if layer not in outputs:
                        outputs[layer] = np.empty((len(rows), values.shape[1]), np.float32)
                    outputs[layer][start : start + len(some)] = values
                start += len(some)
                advance(len(some))
        return outputs

    @contextmanager
    def _ready(self) -> Iterator[None]:
        backbone, sites = self.model.backbone, self.model.sites

        def tap(layer: str, activation: Tensor) -> None:
            self._found[layer] = pooled(activation, sites[layer])

        def tap_cells(site: str, activation: Tensor) -> None:
            self._found[own_output(site)] = mean_of_cells(activation, sites[site], self.cells[site][self._rows])

        with ExitStack() as stack:
            stack.enter_context(self.runtime.inference(backbone))
            if self._plain:
                if not needs_last_tokens(backbone, self.cells):
                    stack.enter_context(skipping_unread_tokens(backbone))
                stack.enter_context(lean_activations(backbone))
            taps = {layer: partial(tap, layer) for layer in self.layers if layer != EMBEDDING}
            stack.enter_context(hooked(backbone, sites, taps))
            stack.enter_context(hooked(backbone, sites, {site: partial(tap_cells, site) for site in self.cells}))
            yield

    def _forward(self, images: NDArray[np.uint8], rows: Indices) -> dict[str, Float32]:
        batches, done = [], 0
        while done < len(rows):
            part = slice(done, done + self._batch_size)
            self._rows, self._found = rows[part], {}
            try:
                inputs = inputs_for(self.model, images[part])
                with batch_of(self._stimuli, rows[part]):
                    output = self.model.backbone(inputs)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._batch_size = smaller_batch(min(self._batch_size, len(rows) - done), self.model.name)
                continue
            batches.append(self._found | {EMBEDDING: as_vectors(output, len(inputs), self.model.name)})
            done += len(inputs)
        return {layer: torch.cat([batch[layer] for batch in batches]).cpu().numpy() for layer in batches[0]}

    def _through_cache(self, context: str, images: NDArray[np.uint8], rows: Indices) -> dict[str, Float32]:
        digests = [disk.key(image) for image in images]
        keys = {layer: [disk.key(context, layer, digest) for digest in digests] for layer in {*self.layers, EMBEDDING}}
        for site, cells in self.cells.items():
            marked = zip(digests, cells[rows], strict=True)
            keys[own_output(site)] = [disk.key(context, own_output(site), *each) for each in marked]
        wanted = [*self.layers, *map(own_output, self.cells)]
        known = disk.get([key for layer in wanted for key in keys[layer]])
        missing = {key: i for layer in wanted for i, key in enumerate(keys[layer]) if key not in known}
        if positions := sorted(set(missing.values())):
            computed = {
                keys[layer][position]: vector
                for layer, vectors in self._forward(images[positions], rows[positions]).items()
                for position, vector in zip(positions, vectors, strict=True)
            }
            disk.put(computed)
            known |= computed
        return {layer: np.stack([known[key] for key in keys[layer]]) for layer in wanted}


def one_ahead(draw: Callable[[Indices], NDArray[np.uint8]], parts: Sequence[Indices]) -> Iterator[NDArray[np.uint8]]:
    """Each part's images are made while the device works on those before."""
    with ThreadPoolExecutor(1) as background:
        coming = background.submit(draw, parts[0])
        for part in parts[1:]:
            images, coming = coming.result(), background.submit(draw, part)
            yield images
        yield coming.result()


def inputs_for(model: Network, images: NDArray[np.uint8]) -> Tensor:
    pictures = torch.from_numpy(fit(images, model.preprocessing.size))
    inputs = prepare(pictures.to(model.runtime.device), model.preprocessing)
    return inputs if model.architecture else inputs.contiguous()  # the user's own code may not expect channels last


def is_known(model: Network) -> bool:
    """A hook may change the output or want the whole activation, and the user's code cannot be hashed."""
    if model.architecture is None or has_hooks(model.backbone):
        return False
    layers = {type(module) for module in model.backbone.modules()}
    return not any(is_users_own(layer) or is_users_own(layer.forward) for layer in layers)


def cpu_batch_size(backbone: nn.Module) -> int:
    """A CPU is fastest when a batch's activations stay in its cache."""
    weights = sum(parameter.numel() for parameter in backbone.parameters())
    return 4 if weights > 50e6 else 16 if weights > 15e6 else 32


def as_vectors(output: object, count: int, model: str) -> Tensor:
    output = output.get("logits") if isinstance(output, Mapping) else output  # as Hugging Face models answer
    if not isinstance(output, Tensor) or output.dim() not in (1, 2) or len(output) != count:
        raise ProbeError(f"{model} must give one vector for each image. Add its pooling, or wrap it.")
    return output.float().reshape(count, -1)


def cache_context(model: Network, runtime: Runtime) -> str:
    """All but the image that the backbone's output depends on."""
    parts = code_digest(Runner, type(model)), network_identity(model.backbone), repr(model.preprocessing)
    return disk.key(*parts, runtime.device.type, runtime.precision).hex()


def network_identity(network: nn.Module) -> str:
    """Its weights and buffers, its layers, their settings and their code."""
    settings = [
        (name, value)
        for module in network.modules()
        for name, value in vars(module).items()
        if name != "training" and isinstance(value, str | float | int | tuple | list)
    ]
    code = code_digest(*{type(module) for module in network.modules()})
    buffers = dict(network.named_buffers())  # some are not saved with the weights, such as ablated heads' means
    return repr((fingerprint(network.state_dict(), buffers), network, settings, code))


def fingerprint(*states: Mapping[str, Tensor]) -> str:
    """A hash of the names, shapes and values of tensors."""
    digest = xxhash.xxh3_128()
    for state in states:
        for name, tensor in state.items():
            digest.update(f"{name}{list(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
