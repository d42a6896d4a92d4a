"""Tries a network out, and refuses one that misses the edges of its input or answers at random."""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from probe.errors import ProbeError
from probe.models.model import Model
from probe.models.running.inputs import prepare
from probe.models.running.runner import as_vectors
from probe.models.running.runtime import evaluating

# Of the largest output. Sums taken in another order differ by far less.
TOLERANCE = 1e-4
# For a module that draws random numbers, since a coin may fall the same way twice.
CALLS = 16
MOST_UNSEEN = 1  # pixels: SqueezeNet loses one at its published size


def check_edges(model: Model) -> None:
    with evaluating(model.backbone):
        _check_edges(model.backbone, model)


def check_module(model: Model) -> None:
    """For the user's own code. It runs on a stand-in, so that the module stays as it is."""
    assert model.head is not None
    backbone, head = _stand_in(model.backbone), _stand_in(model.head)
    # Compiling for so few calls would only cost time.
    eager = torch.compiler.set_stance("force_eager")
    with eager, _random_numbers_kept(model.runtime.device), evaluating(backbone), evaluating(head):
        _check_edges(backbone, model)
        if _varies(backbone, head, model):
            raise ProbeError(
                f"{model.name} gives different outputs for one picture in two calls, even in evaluation mode. "
                "Turn off what is random in its forward, such as noise, masking or F.dropout without self.training."
            )


def count_outputs(model: Model) -> int | None:
    """The logits that it gives; None if it cannot be run on a picture that is not of its own task."""
    with suppress(Exception), torch.no_grad(), evaluating(model.backbone):
        return model.logits_from(as_vectors(model.backbone(_inputs(model)[:1]), 1, model.name)).shape[1]
    return None


class _FirstWindows(TorchFunctionMode):
    """Ends a pass at the first operation that slides a window, and counts the rows of the picture beyond its reach."""

    OPERATIONS = frozenset({"conv2d", "unfold", "avg_pool2d", "max_pool2d"})

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.unseen = size, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ not in self.OPERATIONS:
            return func(*args, **kwargs)
        pictures, *settings = args
        if func.__name__ == "conv2d" and (output := func(*args, **kwargs)).shape[-2:] == pictures.shape[-2:]:
            return output  # it has a window on every pixel, so the next layer may be the one that misses some
        if pictures.shape[-2:] == (self.size, self.size):  # otherwise the network has padded or resized them itself
            marked = pictures[:1].clone()
            for rows in range(self.size):
                marked[..., -1 - rows :, -1 - rows :] = torch.nan
                if func(marked, *settings, **kwargs).isnan().any():
                    self.unseen = rows
                    break
        raise InterruptedError


def _check_edges(backbone: nn.Module, model: Model) -> None:
    size = model.preprocessing.size
    inputs, windows = _inputs(model), _FirstWindows(size)
    # A network that cannot run says so when it is given real pictures.
    with suppress(Exception), torch.no_grad(), windows:
        backbone(inputs)
    if windows.unseen > MOST_UNSEEN:
        raise ProbeError(
            f"At {size} px, {model.name} never sees the last {windows.unseen} px on the right and at the bottom, since "
            f"its first layer does not tile the picture. Use it, or a variant of it, at {size - windows.unseen} px."
        )


def _varies(backbone: nn.Module, head: nn.Module, model: Model) -> bool:
    @torch.no_grad()
    def answers() -> list[Tensor]:
        inputs = _inputs(model)
        embeddings = as_vectors(backbone(inputs), len(inputs), model.name)
        return [embeddings.clone(), head(embeddings).clone()]

    with suppress(Exception):  # it may accept only pictures of its own task
        before = _random_states(model.runtime.device)
        first = answers()
        calls = 2 if _random_states(model.runtime.device) == before else CALLS
        return not all(all(map(_close, first, answers(), strict=False)) for _ in range(calls - 1))
    return False


def _close(first: Tensor, second: Tensor) -> bool:
    largest = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=TOLERANCE * largest, equal_nan=True)


def _inputs(model: Model) -> Tensor:
    """Two pictures, each with two squares of noise on white."""
    noise = np.random.default_rng(0).integers(0, 255, (2, 2, 64, 64, 3), np.uint8)
    pictures = np.full((2, 224, 224, 3), 255, np.uint8)
    pictures[:, 16:80, 32:96], pictures[:, 128:192, 144:208] = noise
    return prepare(torch.from_numpy(pictures).to(model.runtime.device), model.preprocessing).contiguous()


def _stand_in(module: nn.Module) -> nn.Module:
    """A copy that shares the weights, but has buffers, counters and generators of its own."""
    try:
        return copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
    except Exception:  # it holds something that cannot be copied, such as a lock
        return module


def _random_states(device: torch.device) -> list[object]:
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    numpy_state: Any = np.random.get_state()  # noqa: NPY002
    return [*(state.tolist() for state in states), numpy_state[1].tolist(), numpy_state[2:], random.getstate()]


@contextmanager
def _random_numbers_kept(device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.enter_context(torch.random.fork_rng(devices=[]))
        if device.type != "cpu":
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield
