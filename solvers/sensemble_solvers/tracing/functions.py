"""Calling a function of NumPy operations once with terms."""

import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ..errors import JobError
from .array_terms import is_sparse
from .arrays import Terms
from .rebinding import rebound
from .refusals import refusal
from .terms import Term, as_term
from .traces import Traced, Values, by_state, joined, require_agreement, stand_ins, written
from .wholes import Named, Whole, keeping_whole, operand, wrapped


def trace(
    function: Callable[..., Any], states: Values, parameters: Values, taken: Collection[str]
) -> Traced:
    """If a state or a parameter is an array, all arrays stay whole. A parameter may be sparse."""
    is_whole = any(x.shape for x in (*states.values(), *parameters.values()))
    try:
        return _trace(function, states, parameters, taken, is_whole)
    except JobError as error:
        frames = traceback.walk_tb(getattr(error.__cause__, "__traceback__", None))
        modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
        if is_whole or not any(name.startswith("scipy.sparse") for name in modules):
            raise
    # A sparse matrix multiplies only whole arrays.
    return _trace(function, states, parameters, taken, True)


def _trace(
    function: Callable[..., Any],
    states: Values,
    parameters: Values,
    taken: Collection[str],
    is_whole: bool,
) -> Traced:
    matrices = {name: x for name, x in parameters.items() if is_sparse(x)}
    parameters = {name: x for name, x in parameters.items() if name not in matrices}
    values = {**states, **parameters}

    def rates(function: Callable[..., Any], time: Any, point: Values) -> list[Any]:
        y, p = ({name: point[name] for name in names} for names in (states, parameters))
        if is_whole:
            found = function(time, _argument(time, y, {}), _argument(time, p, matrices))
            return by_state([*map(operand, _parts(found, states))], states)
        return _entries(function(time, _vector(time, y), _vector(time, p)), states)

    try:
        with keeping_whole(is_whole):
            roots = rates(rebound(function), Term("t"), stand_ins(values))
        traced = written(roots if is_whole else [*map(as_term, roots)], states, taken)
    except Exception as error:
        raise refusal(error) from error

    def numbers(time: float, point: Values) -> Any:
        return np.concatenate([np.ravel(x) for x in rates(function, time, point)], dtype=float)

    require_agreement(numbers, traced, values)
    return traced


class _NamedWhole(Named, Whole):
    pass


class _NamedArray(Named, np.ndarray[Any, Any]):
    pass


def _argument(time: Any, values: Values, matrices: Mapping[str, Any]) -> Any:
    array, is_traced = joined(values.values()), isinstance(time, Term)
    found = _NamedWhole(array) if is_traced else array.view(_NamedArray)
    found.names = {name: wrapped(x) if is_traced else x[()] for name, x in values.items()}
    found.names |= matrices
    return found


def _vector(time: Any, values: Values) -> Any:
    if not isinstance(time, Term):
        return np.array([*values.values()], float)
    array = np.array([*values.values()], object).view(Terms)
    array.names = tuple(values)
    return array


def _parts(rates: Any, states: Collection[str]) -> list[Any]:
    if rates is None:
        reason = f"the function returns nothing. Return one for each state: {len(states)}."
        raise JobError("model", reason)
    if isinstance(rates, Mapping) and set(rates) == set(states):
        return [rates[name] for name in states]
    return list(rates) if isinstance(rates, list | tuple) else [rates]


def _entries(rates: Any, states: Collection[str]) -> list[Any]:
    outer = np.ravel(np.array(_parts(rates, states), object))
    entries = [entry for each in outer for entry in np.ravel(np.array(each, object))]
    if len(entries) != len(states):
        reason = f"the function returns {len(entries)} values. Return one for each state"
        raise JobError("model", f"{reason}: {len(states)}.")
    return entries
