"""Keeps fp32 from being rounded to TF32 or bf16, which torch does for convolutions, and for products on request."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

BACKENDS: Any = torch.backends
OPERATIONS = {
    "cuda": (BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn),
    "cpu": (BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv, BACKENDS.mkldnn.rnn),
}


@contextmanager
def unrounded_fp32(device: torch.device) -> Iterator[None]:
    """The user's settings are as before afterwards."""
    operations = OPERATIONS.get(device.type, ())
    with ExitStack() as stack:
        if any(operation.fp32_precision in ("tf32", "bf16") for operation in operations):
            _reset_older_setting(stack)
            # From the general to the particular, so that a setting which only inherits its value goes on doing so.
            for setting in (BACKENDS, BACKENDS.cudnn, *operations):
                if setting.fp32_precision != "ieee":
                    _restore_later(stack, setting)
                    setting.fp32_precision = "ieee"
        yield


def _reset_older_setting(stack: ExitStack) -> None:
    """Parts of torch still read `get_float32_matmul_precision`, which raises if the newer settings contradict it."""
    with suppress(RuntimeError):
        if (before := torch.get_float32_matmul_precision()) != "highest":
            _restore_later(stack, BACKENDS.cuda.matmul)
            _restore_later(stack, BACKENDS.mkldnn.matmul)
            stack.callback(torch.set_float32_matmul_precision, before)
            torch.set_float32_matmul_precision("highest")


def _restore_later(stack: ExitStack, setting: Any) -> None:
    stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
