"""The device and precision that a model runs in."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from probe.errors import ProbeError, unknown
from probe.models import onednn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Runtime":
        chosen = _device(str(device).lower())
        precision = precision.lower()
        if precision not in ("auto", *DTYPES):
            raise unknown("precision", precision, ["auto", *DTYPES])
        if precision == "fp16" and chosen.type == "cpu":
            raise ProbeError("fp16 needs a GPU. On a CPU, use --precision bf16 or fp32.")
        return cls(chosen, _native_precision(chosen) if precision == "auto" else precision)

    def __str__(self) -> str:
        return f"{self.hardware}; {self.precision}"

    @property
    def exact(self) -> "Runtime":
        return Runtime(self.device, "fp32")

    @property
    def hardware(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"CPU, {torch.get_num_threads()} threads" if self.device.type == "cpu" else self.device.type

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """Mixed precision: products in half precision, and the residual stream in fp32."""
        if self.device.type == "cpu":
            _keep_freed_memory()
        with ExitStack() as stack:
            if self.precision != "fp32":
                stack.enter_context(torch.autocast(self.device.type, DTYPES[self.precision]))
            elif self.device.type == "cuda":  # by default, "fp32" convolutions round their inputs to 10 bits
                stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            yield

    def products(self) -> AbstractContextManager[object]:
        """The fastest matrix products for weights that do not change. It can be entered many times."""
        dtype = DTYPES[self.precision]
        return onednn.Products(dtype) if self.device.type == "cpu" and onednn.supports(dtype) else nullcontext()

    @contextmanager
    def inference(self, network: nn.Module) -> Iterator[None]:
        with torch.no_grad(), evaluating(network), self.arithmetic(), self.products():
            yield


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while. Each submodule gets its own mode back."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def smaller_batch(size: int, model: str, least: int = 1) -> int:
    """What to try once a batch of this size has run out of memory."""
    if size <= least:
        raise ProbeError(
            f"{model} runs out of memory even on the smallest batch. Free the device, or use --device cpu."
        )
    return max(least, size // 2)


def _device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        name = next(kind for kind, count in present.items() if count)
    kind, _, index = name.partition(":")
    if kind not in present or not (index or "0").isdecimal():
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    if int(index or 0) >= present[kind]:
        raise ProbeError(f"This machine has no device '{name}' that torch can use. Try --device auto.")
    if kind == "cuda":
        return torch.device(kind, int(index) if index else torch.cuda.current_device())
    return torch.device(kind)


def _native_precision(device: torch.device) -> str:
    """Half precision only where the hardware has it, since emulating it is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    return "bf16" if device.type == "cpu" and onednn.supports(torch.bfloat16) else "fp32"


@cache
def _keep_freed_memory() -> None:
    """By default glibc returns each large activation to the system, and the next layer faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 2**30)
