"""The device and precision that a model runs in."""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from probe.errors import ProbeError, unknown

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

    @contextmanager
    def inference(self, network: nn.Module) -> Iterator[None]:
        with ExitStack() as stack:
            for context in (torch.no_grad(), evaluating(network), self.arithmetic()):
                stack.enter_context(context)
            if self.device.type == "cpu" and _PackedLinear.supports(self.precision):
                stack.enter_context(_PackedLinear(DTYPES[self.precision]))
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


class _PackedLinear(TorchFunctionMode):
    """Sends linear layers to oneDNN, with each weight laid out for it once. The model is not touched."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.packed: dict[Tensor, Tensor] = {}

    @staticmethod
    def supports(precision: str) -> bool:
        if not (torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()):
            return False
        return precision == "fp32" or _has_bf16_instructions()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not F.linear or len(args) != 3 or type(args[1]) is not nn.Parameter:
            return func(*args, **(kwargs or {}))
        inputs, weight, bias = args
        if weight not in self.packed:
            rows = inputs.numel() // inputs.shape[-1]
            self.packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.to(self.dtype).contiguous(), rows)
        bias = None if bias is None else bias.to(self.dtype)
        return torch.ops.mkldnn._linear_pointwise(inputs.to(self.dtype), self.packed[weight], bias, "none", [], "")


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
    return "bf16" if device.type == "cpu" and _has_bf16_instructions() else "fp32"


def _has_bf16_instructions() -> bool:
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@cache
def _keep_freed_memory() -> None:
    """By default glibc returns each large activation to the system, and the next layer faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 2**30)
