"""What JAX's primitives do to whole arrays. At a kink each keeps the slope that JAX gives it."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..errors import JobError
from . import array_terms
from .arrays import has_terms
from .operations import OPERATIONS, plus
from .terms import called, unknown
from .whole_functions import applied, even_extreme, log_add_exp
from .wholes import Whole

_Rule = Callable[..., Any]
"""From the equation and its arguments, as `Whole` arrays."""


def _entrywise(operation: Callable[..., Any]) -> _Rule:
    return lambda _, *args: applied(operation, *args)


def _shape(equation: Any) -> Any:
    return equation.outvars[0].aval.shape


def _fixed(equation: Any, *indices: Whole) -> list[Any]:
    if has_terms(indices):
        reason = f"the function uses JAX's {equation.primitive.name} at places that vary."
        raise JobError("model", f"{reason} Use fixed indices, jnp.where, or model.tables.")
    return [each.value for each in indices]


def _select(_: Any, which: Whole, found: Any, *others: Any) -> Any:
    for at, case in enumerate(others, 1):
        found = np.where(which if len(others) == 1 else which > at - 0.5, case, found)
    return found


def _is_integer(equation: Any) -> bool:
    return bool(np.issubdtype(equation.outvars[0].aval.dtype, np.integer))


def _divide(equation: Any, a: Whole, b: Whole) -> Any:
    found = applied(OPERATIONS["divide"], a, b)
    return np.trunc(found) if _is_integer(equation) else found


def _logical(equation: Any, *args: Whole) -> Any:
    if _is_integer(equation):
        raise unknown(f"JAX's {equation.primitive.name} on the bits of whole numbers")
    return applied(OPERATIONS[f"logical_{equation.primitive.name}"], *args)


def _convert(equation: Any, x: Whole) -> Any:
    old, new = (np.dtype(each[0].aval.dtype).kind for each in (equation.invars, equation.outvars))
    if new == "c":
        raise JobError("model", "the function uses complex numbers. Write their parts out.")
    return x != 0 if new == "b" else np.trunc(x) if new in "iu" and old == "f" else x


def _broadcast(equation: Any, x: Whole) -> Any:
    lengths = dict(zip(equation.params["broadcast_dimensions"], x.shape, strict=True))
    own = [lengths.get(axis, 1) for axis in range(len(_shape(equation)))]
    return array_terms.broadcast_to((x.reshape(own) if x.ndim else x).value, _shape(equation))


def _reshape(equation: Any, x: Whole) -> Any:
    is_turned = equation.primitive.name == "reshape" and equation.params["dimensions"]
    return (x.transpose(is_turned) if is_turned else x).reshape(_shape(equation))


def _slice(equation: Any, x: Whole) -> Any:
    given = equation.params
    steps = given["strides"] or [1] * x.ndim
    return x.view(tuple(map(slice, given["start_indices"], given["limit_indices"], steps)))


def _window(equation: Any, x: Whole, shape: Any, starts: Any) -> tuple[slice, ...]:
    firsts = np.clip(_fixed(equation, *starts), 0, np.subtract(x.shape, shape))
    return tuple(map(slice, firsts, firsts + shape))


def _update_slice(equation: Any, x: Whole, part: Whole, *starts: Whole) -> Any:
    return array_terms.placed(x.value, _window(equation, x, part.shape, starts), part.value)


def _pad(equation: Any, x: Whole, fill: Whole) -> Any:
    sides = equation.params["padding_config"]
    if any(low < 0 or high < 0 or inner for low, high, inner in sides):
        return array_terms.moved(lambda a, b: jax.lax.pad(a, b, sides), x.value, fill.value)
    return np.pad(x, [side[:2] for side in sides], constant_values=fill)


def _gather(equation: Any, x: Whole, indices: Whole) -> Any:
    def places(labels: Any) -> Any:
        options = equation.params | {"fill_value": -1}
        found = np.asarray(equation.primitive.bind(labels, *_fixed(equation, indices), **options))
        if (found < 0).any():
            raise JobError("model", "the function reads past an array's end. Correct the indices.")
        return found

    return array_terms.moved(places, x.value)


def _scatter(equation: Any, x: Whole, indices: Whole, updates: Whole) -> Any:
    """The transpose of adding the updates says where each goes. One that is dropped gets -1."""
    (own,), given = _fixed(equation, indices), equation.params

    def add(values: Any) -> Any:
        zeros, numbers = np.zeros(x.shape), given["dimension_numbers"]
        return jax.lax.scatter_add(zeros, own, values, numbers, mode=given["mode"])

    labels, is_added = np.arange(x.size).reshape(x.shape), equation.primitive.name != "scatter"
    (found,) = jax.vjp(add, np.zeros(updates.shape))[1](np.asarray(labels + 1.0))
    places = np.asarray(found, int).ravel() - 1
    if not len(kept := np.flatnonzero(places >= 0)):
        return x
    box = tuple(slice(at.min(), at.max() + 1) for at in np.unravel_index(places[kept], x.shape))
    if np.array_equal(labels[box].ravel(), places):
        x, part = x.copy(), updates.reshape(labels[box].shape)
        x[box] = x[box] + part if is_added else part
        return x
    if is_added:
        matrix = array_terms.ones_at(places[kept], kept, (x.size, updates.size))
        return x + (matrix @ updates.reshape(-1)).reshape(x.shape)
    flat = x.flatten()
    flat[places[kept]] = updates.reshape(-1)[kept]
    return flat.reshape(x.shape)


def _reduction(function: Callable[..., Any]) -> _Rule:
    return lambda equation, x: function(x, axis=tuple(equation.params["axes"]))


def _cumsum(equation: Any, x: Whole) -> Any:
    axis, flipped = equation.params["axis"], (equation.params["axis"],) * equation.params["reverse"]
    return np.flip(np.cumsum(np.flip(x, flipped), axis), flipped)


_RENAMED = {"sub": "subtract", "mul": "multiply", "neg": "negative", "rem": "fmod"}
_RENAMED |= {"pow": "power", "is_finite": "isfinite"}
_RENAMED |= {name.replace("arc", "a"): name for name in OPERATIONS if name.startswith("arc")}
_SAME_NAME = "sign floor ceil sqrt cbrt square exp exp2 expm1 log log1p erf erfc lgamma sin cos tan"
_RENAMED |= {name: name for name in f"{_SAME_NAME} sinh cosh tanh".split()}
RULES: dict[str, _Rule] = {
    **{name: _entrywise(OPERATIONS[ours]) for name, ours in _RENAMED.items()},
    **{name: _entrywise(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **dict.fromkeys(("add", "add_any"), _entrywise(plus)),
    **dict.fromkeys(("and", "or", "not"), _logical),
    "div": _divide,
    # The check of the derivatives refuses a stop_gradient that changes them.
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name", "real"), lambda _, x: x),
    "logistic": _entrywise(called("sigmoid")),
    "rsqrt": _entrywise(lambda x: 1 / np.sqrt(x)),
    "integer_pow": lambda equation, x: x ** equation.params["y"],
    "abs": _entrywise(lambda x: called("max")(x, -x)),
    "max": lambda _, a, b: even_extreme("max", a, b),
    "min": lambda _, a, b: even_extreme("min", a, b),
    "clamp": _entrywise(lambda low, x, high: called("min")(high, called("max")(low, x))),
    "select_n": _select,
    "convert_element_type": _convert,
    "broadcast_in_dim": _broadcast,
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    "transpose": lambda equation, x: x.transpose(equation.params["permutation"]),
    "rev": lambda equation, x: np.flip(x, equation.params["dimensions"]),
    "concatenate": lambda equation, *parts: np.concatenate(parts, equation.params["dimension"]),
    "stack": lambda equation, *parts: np.stack(parts, equation.params["axis"]),
    "unstack": lambda equation, x: list(np.moveaxis(x, equation.params["axis"], 0)),
    "tile": lambda equation, x: np.tile(x, equation.params["reps"]),
    "split": lambda equation, x: np.split(
        x, np.cumsum(equation.params["sizes"])[:-1], equation.params["axis"]
    ),
    "slice": _slice,
    "dynamic_slice": lambda equation, x, *at: x[_window(equation, x, _shape(equation), at)],
    "dynamic_update_slice": _update_slice,
    "pad": _pad,
    "gather": _gather,
    **dict.fromkeys(("scatter", "scatter-add", "scatter_add"), _scatter),
    "dot_general": lambda equation, a, b: array_terms.contracted(
        a.value, b.value, *equation.params["dimension_numbers"]
    ),
    "reduce_sum": _reduction(np.sum),
    "reduce_prod": _reduction(np.prod),
    **dict.fromkeys(("reduce_max", "reduce_or"), _reduction(np.max)),
    **dict.fromkeys(("reduce_min", "reduce_and"), _reduction(np.min)),
    "cumsum": _cumsum,
}
NAMED_CALLS: dict[str, Callable[..., Any]] = {
    "relu": lambda x: applied(called("relu"), x),
    "relu6": lambda x: applied(lambda x: called("min")(6, called("relu")(x)), x),
    "logaddexp": log_add_exp,
    "log_ndtr": lambda x, *_: applied(called("log_ndtr"), x),
}
"""JAX's functions that have derivative rules of their own."""
