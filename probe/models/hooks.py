"""The user's hooks, which know the rows of the stimulus set that a batch holds."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from probe.models.cache import Floats

Indices = NDArray[np.intp]
Patch = Callable[[Tensor, Indices], Tensor | None]
"""Gets an activation and the rows that its batch holds, and returns the replacement."""

_batch: ContextVar[tuple[Sized, Indices]] = ContextVar("batch")


@contextmanager
def batch_of(stimuli: Sized, rows: Indices) -> Iterator[None]:
    token = _batch.set((stimuli, rows))
    try:
        yield
    finally:
        _batch.reset(token)


def apply(patch: Patch, activation: Tensor) -> Tensor | None:
    return patch(activation, _running(activation)[1])


class Recorder:
    """Gathers the batches of the latest stimulus set in `recorded`."""

    def __init__(self) -> None:
        self.recorded: dict[str, Floats] = {}
        self._sources: dict[str, Sized] = {}

    def keep(self, site: str, activation: Tensor) -> None:
        stimuli, rows = _running(activation)
        if self._sources.get(site) is not stimuli:
            self._sources[site] = stimuli
            self.recorded[site] = np.empty((len(stimuli), *activation.shape[1:]), np.float32)
        self.recorded[site][rows] = activation.detach().float().cpu().numpy()


def _running(activation: Tensor) -> tuple[Sized, Indices]:
    """A tensor that is given straight to the backbone is a set of its own."""
    rows = np.arange(len(activation))
    return _batch.get((rows, rows))
