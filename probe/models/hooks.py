"""The user's hooks, which know the rows of the stimulus set that a batch holds."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
lazy from torch import Tensor

from probe.arrays import Indices
from probe.errors import ProbeError

type Patch = Callable[[Tensor, Indices], Tensor | None]
"""Gets an activation and the rows that its batch holds, and returns the replacement."""

_batch: ContextVar[tuple[Sized, Indices]] = ContextVar("batch")
_analysis: ContextVar[object] = ContextVar("analysis", default=None)

ROWS_UNKNOWN = (
    "A patch around an analysis cannot use `rows`, since the analysis makes images of its own. "
    "Use the activation alone, or run your set with model.margins(stimuli, patch=...)."
)


@contextmanager
def batch_of(stimuli: Sized, rows: Indices) -> Iterator[None]:
    token = _batch.set((stimuli, rows))
    try:
        yield
    finally:
        _batch.reset(token)


@contextmanager
def analysing() -> Iterator[None]:
    """The sets that run in this block are unknown to any patch that was attached outside it."""
    token = _analysis.set(object())
    try:
        yield
    finally:
        _analysis.reset(token)


def as_hook(patch: Patch) -> Callable[[Tensor], Tensor | None]:
    attached_in = _analysis.get()

    def hook(activation: Tensor) -> Tensor | None:
        if _analysis.get() is attached_in:
            return patch(activation, running(activation)[1])
        rows = _UnknownRows(len(activation))
        try:
            return patch(activation, cast(Indices, rows))
        except Exception as error:  # torch and NumPy may raise an error of their own in place of ours
            if rows.were_read or type(rows).__name__ in str(error):
                raise ProbeError(ROWS_UNKNOWN) from error
            raise

    return hook


def running(activation: Tensor) -> tuple[Sized, Indices]:
    """A tensor that is given straight to the backbone is a set of its own."""
    rows = np.arange(len(activation))
    return _batch.get((rows, rows))


class _UnknownRows(NDArrayOperatorsMixin):
    """Tells how many they are, and refuses every other use."""

    def __init__(self, count: int) -> None:
        self._count, self.were_read = count, False

    def __len__(self) -> int:
        return self._count

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        self.were_read = True
        raise ProbeError(ROWS_UNKNOWN)

    __array__ = __array_ufunc__ = __getattr__ = __getitem__ = __iter__ = _refuse
