"""LibraGrad's backward rules (Mehri et al., 2025). Under them a network is affine in its input, for one picture."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

type Operation = Callable[..., Any]

# Operations go by their names without underscores, so that `a + b`, `a.add_(b)` and `torch.add(a, b)` are one.
ACTIVATIONS = {"gelu", "silu", "mish", "hardswish", "hardtanh", "relu6"}  # each is its input times a gate
HELD_CONSTANT = {"softmax", "rsqrt"}  # attention weights, and the deviation of a norm that is written out
PRODUCTS, QUOTIENTS = {"mul", "rmul", "multiply", "matmul", "bmm"}, {"div", "truediv", "divide"}
GATES = ("SigmoidBackward", "HardsigmoidBackward")
MAY_ADD_A_NUMBER = {"add", "radd", "iadd", "sub", "rsub", "isub", "where", "masked_fill", "setitem", "fill", "pad"}
CHANNEL_AXES = {"conv2d": 1, "batch_norm": 1, "linear": -1, "layer_norm": -1}  # of a feature map


class Bias(NamedTuple):
    """A constant that has entered the network. The gradient of `tap` is bias × gradient, summed over channels."""

    tap: Tensor  # [1, tokens, 1], a feature map of one channel, or one number if its positions are unknown
    channel_axis: int | None


class LibraRules(TorchFunctionMode):
    """Changes no value, only gradients, and collects the biases of one pass.

    The weights must be frozen: a tensor then needs a gradient exactly if it varies with the picture. A bias is
    whatever an operation gives when all that varies is zero, so an embedding or a hook's constant is one too.
    An operation without a rule keeps its own gradient. Unless that is affine, the terms will not add up.
    """

    def __init__(self) -> None:
        super().__init__()
        self.biases: list[Bias] = []

    def __torch_function__(
        self, func: Operation, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").strip("_")
        tensors = list(_tensors([*args, *kwargs.values()]))
        varying = [each for each in tensors if each.requires_grad]
        if not varying or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        if name in ACTIVATIONS:
            return _gated(func, *args, **kwargs)
        if name in HELD_CONSTANT:
            return func(*args, **kwargs).detach()
        if name in PRODUCTS:
            return _product(func, *args, **kwargs) if len(varying) == 2 else func(*args, **kwargs)
        if name in QUOTIENTS:
            return _quotient(func, *args, **kwargs) if len(varying) == 2 else func(*args, **kwargs)
        if rule := RULES.get(name):
            output, bias = rule(func, *args, **kwargs)
        elif len(varying) < len(tensors) or name in MAY_ADD_A_NUMBER:
            output, bias = _with_value_at_zero(func, name, args, kwargs)
        else:
            return func(*args, **kwargs)
        if bias is None:
            return output
        changed = args[0] if name == "setitem" else output
        tap = self._tap(changed, name)
        # The tap is zero, so the values stay as they are.
        return changed.addcmul_(tap, bias) if args and changed is args[0] else changed.addcmul(tap, bias)

    def _tap(self, output: Tensor, name: str) -> Tensor:
        axis = {3: -1, 4: CHANNEL_AXES.get(name)}.get(output.dim())
        shape = []
        if axis is not None:
            shape = list(output.shape)
            shape[axis] = 1
        self.biases.append(Bias(output.new_zeros(shape).requires_grad_(), axis))
        return self.biases[-1].tap


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _zeroed(value: Any) -> Any:
    """With zeros for all that varies. Constants are copied, since the operation may write into one."""
    if isinstance(value, Tensor):
        return torch.zeros_like(value) if value.requires_grad else value.clone()
    return type(value)(map(_zeroed, value)) if type(value) in (list, tuple) else value


def _with_value_at_zero(
    func: Operation, name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, Tensor | None]:
    zeros, named_zeros = _zeroed(tuple(args)), {key: _zeroed(value) for key, value in kwargs.items()}
    output, bias = func(*args, **kwargs), func(*zeros, **named_zeros)
    if name == "setitem":
        bias = zeros[0]
    return output, bias if isinstance(bias, Tensor) and bias.is_floating_point() and bias.any() else None


def _with_gradient_of(linear: Tensor, value: Tensor) -> Tensor:
    return value.detach() + (linear - linear.detach())


def _gated(func: Operation, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The gate is constant. At zero, where it cannot be read off, it is half open."""
    given = input.detach().clone()
    value = func(given, *args, **kwargs)
    gate = (value / input.detach()).where(input != 0, 0.5)
    output = _with_gradient_of(input * gate, value)
    return input.copy_(output) if value is given else output


def _product(func: Operation, input: Tensor, other: Tensor) -> Tensor:
    """A sigmoid gate is constant. Any other two factors, such as SwiGLU's, get half each."""
    factors = [each.detach() if _is_gate(each) else each for each in (input, other)]
    if func.__name__ == "mul_":
        factors[0] = factors[0].clone()
    product = func(*factors)
    if not (_is_gate(input) or _is_gate(other)):
        product = _with_gradient_of(product / 2, product)
    return input.copy_(product) if func.__name__ == "mul_" else product


def _is_gate(factor: Tensor) -> bool:
    return factor.grad_fn is not None and factor.grad_fn.name().startswith(GATES)


def _quotient(func: Operation, input: Tensor, other: Tensor, **kwargs: Any) -> Tensor:
    return func(input, other.detach(), **kwargs)


# Each of these rules gives the output, and the bias that is part of it.
type Ruled = tuple[Tensor, Tensor | None]


def _linear(func: Operation, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Ruled:
    return func(input, weight, bias), bias


def _convolution(
    func: Operation, input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
) -> Ruled:
    return func(input, weight, bias, *args, **kwargs), None if bias is None else bias[:, None, None]


def _attention(func: Operation, query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Ruled:
    return func(query.detach(), key.detach(), *args, **kwargs), None


def _layer_norm(
    func: Operation,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> Ruled:
    axes = tuple(range(-len(normalized_shape), 0))
    linear = _over_constant_size(input - input.mean(axes, keepdim=True), axes, eps)
    value = func(input.detach(), normalized_shape, weight, bias, eps)
    return _with_gradient_of(linear if weight is None else linear * weight, value), bias


def _rms_norm(
    func: Operation,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Ruled:
    axes = tuple(range(-len(normalized_shape), 0))
    linear = _over_constant_size(input, axes, torch.finfo(input.dtype).eps if eps is None else eps)
    value = func(input.detach(), normalized_shape, weight, eps)
    return _with_gradient_of(linear if weight is None else linear * weight, value), None


def _over_constant_size(values: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
    return values * (values.detach().square().mean(axes, keepdim=True) + eps).rsqrt()


def _normalize(_: Operation, input: Tensor, p: float = 2, dim: int = 1, eps: float = 1e-12, out: None = None) -> Ruled:
    return input / input.detach().norm(p, dim, keepdim=True).clamp_min(eps), None


def _log_sum_exp(func: Operation, input: Tensor, dim: int, keepdim: bool = False) -> Ruled:
    """It is the logits' mean under their own softmax, which is its gradient, plus the entropy of that softmax."""
    softmax = (input - func(input, dim, True)).detach().exp()
    entropy = torch.special.entr(softmax).sum(dim, keepdim=keepdim)
    return func(input, dim, keepdim), entropy


RULES: dict[str, Callable[..., Ruled]] = {
    "linear": _linear,
    "conv2d": _convolution,
    "scaled_dot_product_attention": _attention,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "normalize": _normalize,
    "logsumexp": _log_sum_exp,
}
