"""Tolerances, with the defaults and the limits of each precision."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..errors import JobError, quote, suggest
from ..spec import Solver
from ..symbolic.shaped import Shape
from .model.entries import array_name, position

LEAST_RTOL = 1e-14
_LOOSEST_RTOL = 0.5


class _Precision(NamedTuple):
    rtol: float
    atol: float
    least_rtol: float
    least_atol: float


_PRECISIONS = {
    "float32": _Precision(rtol=1e-4, atol=1e-6, least_rtol=1e-6, least_atol=1e-30),
    "float64": _Precision(rtol=1e-6, atol=1e-9, least_rtol=LEAST_RTOL, least_atol=1e-290),
}


def lower_rtol(solver: Solver, dtype: str, is_steady: bool = False) -> float:
    """A steady state gets no looser one than the default, at which the steps damp oscillations."""
    precision = _PRECISIONS[dtype]
    rtol = solver.rtol or precision.rtol
    if rtol > _LOOSEST_RTOL:
        raise JobError("solver.rtol", f"{rtol:g} controls nothing. Use at most {_LOOSEST_RTOL}.")
    _require_reachable("rtol", rtol, precision.least_rtol, dtype)
    return min(rtol, precision.rtol) if is_steady else rtol


def lower_atol(solver: Solver, dtype: str, states: Mapping[str, Shape]) -> list[float]:
    """For each entry of each state."""
    sizes = {name: math.prod(shape) for name, shape in states.items()}
    precision = _PRECISIONS[dtype]
    match solver.atol:
        case dict(by_name):
            if unknown := next((n for n in by_name if array_name(n) not in states), None):
                reason = f"{quote(unknown)} is not a state. {suggest(unknown, states)}"
                raise JobError("solver.atol", reason)
            own = {name: [by_name.get(name, precision.atol)] * size for name, size in sizes.items()}
            for entry, value in by_name.items():
                if (at := position(entry, states[array_name(entry)], "solver.atol")) is not None:
                    own[array_name(entry)][at] = value
            atol = [value for values in own.values() for value in values]
        case list(atol):
            if len(atol) == len(states):
                atol = [
                    x for x, size in zip(atol, sizes.values(), strict=True) for _ in range(size)
                ]
            if len(atol) != sum(sizes.values()):
                reason = f"it has {len(atol)} entries. Give one for each state: {len(states)}."
                raise JobError("solver.atol", reason)
        case for_all:
            atol = [for_all or precision.atol] * sum(sizes.values())
    _require_reachable("atol", min(atol), precision.least_atol, dtype)
    return atol


def tolerance_settings(keys: Iterable[str], rtol: float, atol: list[float]) -> dict[str, float]:
    """For the expressions that read them."""
    runs = {key: [*map(int, key.split()[1:])] for key in keys if key.startswith("atol ")}
    return {"rtol": rtol} | {key: min(atol[at : at + count]) for key, (at, count) in runs.items()}


def _require_reachable(name: str, value: float, least: float, dtype: str) -> None:
    if value < least:
        wider = ", or set solver.dtype to float64" if dtype == "float32" else ""
        raise JobError(
            f"solver.{name}", f"{dtype} cannot reach {value:g}. Use {least:g} or more{wider}."
        )
