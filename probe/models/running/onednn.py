"""Inference on x86 processors through oneDNN, which multiplies matrices faster than torch's default path."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# torch's oneDNN operators are private, so a release may drop or change them.
PRIVATE_CALL_ERRORS = (AttributeError, TypeError, RuntimeError)


def supports(dtype: torch.dtype) -> bool:
    """Whether this processor has instructions for it. Emulated bf16 is slower than fp32."""
    if not torch.backends.mkldnn.is_available():
        return False
    try:
        if dtype == torch.bfloat16:
            return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return torch.cpu._is_avx2_supported()
    except PRIVATE_CALL_ERRORS:
        return False


class Products(TorchFunctionMode):
    """Reroutes the products of any model, which itself is not touched. Its weights get no gradients."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.matrices: dict[tuple[int, bool], tuple[Tensor, Tensor]] = {}  # holding a weight keeps its id

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.linear and len(args) == 3 and type(args[1]) is nn.Parameter:
            wants_gradient = torch.is_grad_enabled() and args[0].requires_grad
            return _Linear.apply(self, *args) if wants_gradient else self.multiply(*args)
        plain = len(args) == 3 and all(not isinstance(value, Tensor) and not value for value in kwargs.values())
        if func is F.scaled_dot_product_attention and plain and self.dtype == torch.bfloat16:
            query, key, value = map(Tensor.contiguous, args)  # the fused kernel multiplies bf16 at half this rate
            return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value
        return func(*args, **kwargs)

    def multiply(self, inputs: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool = False) -> Any:
        inputs = inputs.to(self.dtype)
        bias = None if bias is None else bias.detach().to(self.dtype)
        try:
            matrix = self._matrix(weight, transposed, inputs.numel() // inputs.shape[-1])
            return torch.ops.mkldnn._linear_pointwise(inputs, matrix, bias, "none", [], "")
        except PRIVATE_CALL_ERRORS:
            return F.linear(inputs, (weight.T if transposed else weight).detach().to(self.dtype), bias)

    def _matrix(self, weight: Tensor, transposed: bool, rows: int) -> Tensor:
        key = id(weight), transposed
        if key not in self.matrices:
            matrix = (weight.T if transposed else weight).detach().to(self.dtype).contiguous()
        elif not (matrix := self.matrices[key][1]).is_mkldnn:  # packing it pays only if it is used again
            matrix = torch.ops.mkldnn._reorder_linear_weight(matrix, rows)
        self.matrices[key] = weight, matrix
        return matrix


class _Linear(torch.autograd.Function):
    """The gradient for the input needs only the weight, so no activation is kept."""

    @staticmethod
    def forward(context: Any, products: Products, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.products, context.weight = products, weight
        return products.multiply(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return None, context.products.multiply(gradient, context.weight, None, transposed=True), None, None
