"""The user's hooks, which know the rows of the stimulus set that a batch holds."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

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
    return patch(activation, running(activation)[1])


def running(activation: Tensor) -> tuple[Sized, Indices]:
    """A tensor that is given straight to the backbone is a set of its own."""
    rows = np.arange(len(activation))
    return _batch.get((rows, rows))
