"""The device and precision that a model runs in."""

import ctypes
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from probe.console import say
from probe.errors import ProbeError, brief, unknown
from probe.models.running import onednn
from probe.models.running.full_precision import unrounded_fp32

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Only CUDA's allocator has an error class of its own. These are the words of the CPU's, of Apple's and of C++.
OUT_OF_MEMORY = re.compile("out of memory|DefaultCPUAllocator|Invalid buffer size|bad_alloc")


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> Runtime:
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
    def exact(self) -> Runtime:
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
            else:
                stack.enter_context(torch.autocast(self.device.type, enabled=False))
                stack.enter_context(unrounded_fp32(self.device))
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
    if any(modes.values()):  # setting a module's attribute is slow, and this runs for every pass
        network.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            if module.training != mode:
                module.training = mode


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(OUT_OF_MEMORY.search(str(error)))


def smaller_batch(size: int, model: str, least: int = 1) -> int:
    """What to try once a batch of this size has run out of memory."""
    if size <= least:
        raise ProbeError(
            f"{model} runs out of memory even on the smallest batch. Free some memory, or choose another --device."
        )
    return max(least, size // 2)


def usable_gpus() -> list[str]:
    """The CUDA devices that this build of torch can run on. `device_count` counts others too."""
    return [f"cuda:{index}" for index in range(torch.cuda.device_count()) if not _gpu_fault(index)]


@cache
def can_compile(device: torch.device) -> bool:
    """Found by trying, which takes seconds: it needs compilers, Python's headers, and on a GPU Triton's support."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=device))
    except Exception:  # each missing part has an error of its own
        return False
    return True


def _device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        name = _best_device()
    kind, _, index = name.partition(":")
    if kind not in present or not (index or "0").isdecimal():
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    if int(index or 0) >= present[kind]:
        raise ProbeError(f"This machine has no device '{name}' that torch can use. Try --device auto.")
    if kind != "cuda":
        return torch.device(kind)
    number = int(index) if index else _current_gpu()
    if fault := _gpu_fault(number):
        raise ProbeError(f"{fault} Install a torch that suits the card and its driver, or use --device cpu.")
    return torch.device(kind, number)


def _best_device() -> str:
    if gpus := usable_gpus():
        current = f"cuda:{_current_gpu()}"
        return current if current in gpus else gpus[0]
    if torch.cuda.device_count():
        _say_once(f"{_gpu_fault(0)} Running on the CPU.")
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _current_gpu() -> int:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def _gpu_fault(index: int) -> str | None:
    """Why torch cannot run on this card. No kernel is tried, since that would hold memory on every card."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch says the same, at length
            major, minor = torch.cuda.get_device_capability(index)
            built_for = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return f"torch cannot start cuda:{index}: {brief(error)}."
    # Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all later ones.
    suits = (
        (int(its_major), int(its_minor)) <= (major, minor) and (kind == "compute" or int(its_major) == major)
        for kind, its_major, its_minor in built_for
    )
    if built_for and not any(suits):  # AMD's architectures have other names, and are not checked
        return f"torch {torch.__version__} has no code for cuda:{index}, whose compute capability is {major}.{minor}."
    return None


@cache
def _say_once(message: str) -> None:
    say(message)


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
