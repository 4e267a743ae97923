"""What ATen's operators do to whole arrays. At a kink each keeps the slope that PyTorch gives."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .operations import OPERATIONS, plus
from .terms import called, unknown
from .whole_functions import applied, even_extreme, log_add_exp
from .wholes import Whole

_Rule = Callable[..., Any]
"""From the operator's arguments, with `Whole` arrays for tensors."""
_relu, _sigmoid, _softplus = called("relu"), called("sigmoid"), called("softplus")
_min, _max = called("min"), called("max")


def _entrywise(operation: Callable[..., Any]) -> _Rule:
    return lambda *args: applied(operation, *args)


def _times(factor: Any, x: Any) -> Any:
    return x if factor == 1 else factor * x


def _along(x: Whole, dim: int, key: Any) -> Whole:
    return x.view((*[slice(None)] * (dim % x.ndim), key))


def _slice(x: Whole, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Whole:
    return _along(x, dim, slice(start, None if end is None else min(end, x.shape[dim]), step))


def _expand(x: Whole, size: Any, **_: Any) -> Whole:
    return x.stretched(np.broadcast_shapes(x.shape, [1 if n < 0 else n for n in size]))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return getattr(np, rounding_mode)(a / b) if rounding_mode else a / b


def _reduction(function: Callable[..., Any]) -> _Rule:
    def reduce(x: Whole, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return function(x, axis=None if dim in (None, []) else dim, keepdims=keepdim)

    return reduce


def _extreme(name: str) -> _Rule:
    def extreme(x: Whole, other: Any = None, keepdim: bool = False) -> Any:
        if isinstance(other, int):
            raise unknown(f"torch.{name} along an axis, in place of torch.a{name}")
        return getattr(np, name)(x) if other is None else even_extreme(name, x, other)

    return extreme


def _variance(x: Whole, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return np.var(x, dim, ddof=1 if correction is None else correction, keepdims=keepdim)


def _norm(x: Whole, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), dim, keepdims=keepdim)
    if ord == 0:
        return np.sum(x != 0, dim, keepdims=keepdim)
    return np.sum(x * x if ord == 2 else abs(x) ** ord, dim, keepdims=keepdim) ** (1 / ord)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else applied(_max, x, min)
    return x if max is None else applied(_min, x, max)


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    below = np.expm1(_times(input_scale, applied(_min, x, 0)))
    return _times(scale, np.where(x > 0, x, _times(alpha, below)))


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "none":
        return x * applied(called("ndtr"), x)
    return x * applied(_sigmoid, math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _scaled_softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    """Past the default threshold PyTorch's straight line is within 2e-9 of the curve."""
    found = _times(1 / beta, applied(_softplus, _times(beta, x)))
    return found if threshold >= 20 else np.where(beta * x > threshold, x, found)


def _softmax(x: Any, dim: int, *_: Any) -> Any:
    weights = np.exp(x - np.max(x, dim, keepdims=True))
    return weights / np.sum(weights, dim, keepdims=True)


def _log_sum_exp(x: Any, dim: Any, keepdim: bool = True) -> Any:
    largest = np.max(x, dim, keepdims=True)
    return largest + np.log(np.sum(np.exp(x - largest), dim, keepdims=True))


def _layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    axes = tuple(range(-len(shape), 0))
    mean = np.mean(x, axes, keepdims=True)
    scale = 1 / np.sqrt(np.mean((centred := x - mean) ** 2, axes, keepdims=True) + eps)
    found = centred * scale if weight is None else centred * scale * weight
    return found if bias is None else found + bias, mean, scale


def _add_product(c: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    return _times(alpha, a @ b) + _times(beta, c)


def _key(indices: Any) -> Any:
    key = tuple(slice(None) if x is None else x for x in indices)
    return key[0] if len(key) == 1 else key


def _index_put(x: Whole, indices: Any, values: Any, accumulate: bool = False) -> Any:
    if accumulate:
        raise unknown("torch.index_put with accumulate")
    x = x.copy()
    x[_key(indices)] = values
    return x


def _pad(x: Whole, pad: Any, value: float = 0) -> Any:
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + np.reshape(pad, (-1, 2))[::-1].tolist()
    return np.pad(x, widths, constant_values=value)


RESHAPES = frozenset({"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"})
VIEWS: dict[str, _Rule] = {
    # The check of the derivatives refuses a detach that changes them.
    **dict.fromkeys(("alias", "detach", "lift_fresh"), lambda x: x),
    "expand": _expand,
    "t": lambda x: x.T,
    "transpose": np.swapaxes,
    "permute": np.transpose,
    "slice": _slice,
    "select": _along,
    "unbind": lambda x, dim=0: [_along(x, dim, at) for at in range(x.shape[dim])],
    "split": lambda x, size, dim=0: np.split(x, range(size, x.shape[dim], size), dim),
    "split_with_sizes": lambda x, sizes, dim=0: np.split(x, np.cumsum(sizes)[:-1], dim),
}
"""These serve a tensor that has no terms yet too, since it may get some through a view."""
_RENAMED = {"mul": "multiply", "neg": "negative", "pow": "power", "abs": "absolute"}
_RENAMED |= {name.replace("arc", "a"): name for name in OPERATIONS if name.startswith("arc")}
_RENAMED |= {"bitwise_not": "logical_not", "special_log_ndtr": "log_ndtr"}
RULES: dict[str, _Rule] = {
    **{name: _entrywise(operation) for name, operation in OPERATIONS.items()},
    **{name: _entrywise(OPERATIONS[ours]) for name, ours in _RENAMED.items()},
    **{name: _entrywise(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "clone": lambda x, **_: x.copy(),
    "zero": lambda _: 0.0,
    "add": lambda a, b, alpha=1: applied(plus, a, _times(alpha, b)),
    "sub": lambda a, b, alpha=1: a - _times(alpha, b),
    "rsub": lambda a, b, alpha=1: b - _times(alpha, a),
    "div": _divide,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "where": np.where,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "maximum": _extreme("max"),
    "minimum": _extreme("min"),
    **{name: _extreme(name) for name in ("max", "min")},
    **dict.fromkeys(("clamp", "clamp_min"), _clamp),
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "relu": _entrywise(_relu),
    "hardtanh": lambda x, low=-1, high=1: applied(_min, high, applied(_max, low, x)),
    "leaky_relu": lambda x, slope=0.01: np.where(x > 0, x, slope * x),
    "_prelu_kernel": lambda x, slope: np.where(x > 0, x, slope * x),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "gelu": _gelu,
    "sigmoid": _entrywise(_sigmoid),
    "silu": _entrywise(lambda x: x * _sigmoid(x)),
    "mish": _entrywise(lambda x: x * np.tanh(_softplus(x))),
    "softplus": _scaled_softplus,
    "log_sigmoid_forward": lambda x: [-applied(_softplus, -x)],
    "logaddexp": log_add_exp,
    "_softmax": _softmax,
    "_log_softmax": lambda x, dim, *_: x - _log_sum_exp(x, dim),
    "logsumexp": _log_sum_exp,
    "native_layer_norm": _layer_norm,
    **dict.fromkeys(("mm", "mv", "bmm", "dot"), operator.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _add_product),
    **{name: _reduction(getattr(np, name)) for name in ("sum", "mean", "amax", "amin", "prod")},
    "var": _variance,
    "std": lambda *args, **options: np.sqrt(_variance(*args, **options)),
    "linalg_vector_norm": _norm,
    "cumsum": lambda x, dim, dtype=None: np.cumsum(x, dim),
    "cat": lambda parts, dim=0: np.concatenate([x for x in parts if x.size], dim),
    "stack": lambda parts, dim=0: np.stack(parts, dim),
    "roll": lambda x, shifts, dims=(): np.roll(x, shifts, dims or None),
    "flip": lambda x, dims: np.flip(x, dims).copy(),
    "repeat": np.tile,
    "constant_pad_nd": _pad,
    "index": lambda x, indices: x[_key(indices)],
    "index_select": lambda x, dim, index: x[_key([*[None] * (dim % x.ndim), index])],
    "index_put": _index_put,
}
