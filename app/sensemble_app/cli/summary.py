"""A result in a few readable lines."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sensemble import Result
from sensemble_solvers.devices import as_numpy
from sensemble_solvers.status import FIRST_FAILURE

_MOST_MEMBERS, _MOST_OUTPUTS, _MOST_WRT = 3, 8, 5


def summarise(result: Result) -> str:
    arrays = {name: as_numpy(array) for name, array in result.items()}
    route, timings, status = result.route, result.timings, arrays["status"]
    solved = np.count_nonzero(status < FIRST_FAILURE)
    lines = [
        f"{solved:,} of {len(status):,} members solved in {duration(timings.solve)}"
        f" (and {duration(timings.compile)} to get the kernel).",
        route_line(route),
        "Arrays: " + ", ".join(f"{name}{list(array.shape)}" for name, array in arrays.items()),
    ]
    if stiff := np.count_nonzero(arrays["method"]):
        lines.insert(2, f"Stiff: {stiff:,} members, solved with {result.labels.method[-1]}.")
    lines += [f"Kept: {name} as tensor {tensor}" for name, tensor in result.tensors.items()]
    for member in range(min(len(status), _MOST_MEMBERS)):
        lines += ["", *_member(result, arrays, member)]
    if len(status) > _MOST_MEMBERS:
        lines.append(f"\n... and {len(status) - _MOST_MEMBERS:,} more members.")
    return "\n".join(lines + [f"\nWarning: {warning}" for warning in result.warnings])


def route_line(route: Mapping[str, Any]) -> str:
    mode = f", {route['mode']} derivatives" if route["mode"] else ""
    return "Route: {engine} on {device}, {method}, {dtype}".format_map(route) + f"{mode}."


def table(rows: Sequence[Sequence[Any]], align: str = "<") -> list[str]:
    """Lines with aligned columns. The first column is always to the left."""
    cells = [
        [f"{cell:.7g}" if isinstance(cell, float | np.floating) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            f"{cell:{align if at else '<'}{width}}"
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def _member(result: Result, arrays: dict[str, Any], member: int) -> list[str]:
    """The member at the latest of its save times."""
    labels, times = result.labels, arrays["t"]
    times = times[member] if times.ndim == 2 else times
    end = arrays["t_final"][member] if "t_final" in arrays else times[-1]
    at = int(np.argmin(np.nan_to_num(np.abs(np.nan_to_num(times, nan=np.nan) - end), nan=np.inf)))
    slopes = arrays["jacobian"][member, at] if "jacobian" in arrays else None
    rows = [
        [name, arrays["y"][member, at, row], *(() if slopes is None else slopes[row, :_MOST_WRT])]
        for row, name in enumerate(labels.output[:_MOST_OUTPUTS] if "y" in arrays else [])
    ]
    if "gradient" in arrays:
        loss = ["loss", arrays["loss"][member]] if "loss" in arrays else ["vjp", ""]
        rows = [[*row, *[""] * len(labels.wrt[:_MOST_WRT])] for row in rows]
        rows.append([*loss, *arrays["gradient"][member, :_MOST_WRT]])
    failed = f" (status {code})" if (code := arrays["status"][member]) else ""
    header = [
        f"member {_printable(labels.member[member])}{failed}",
        f"at t = {times[at]:g}" if "y" in arrays else "",
        *(f"d/d {name}" for name in labels.wrt[:_MOST_WRT]),
    ]
    more = len(labels.output) > _MOST_OUTPUTS or len(labels.wrt) > _MOST_WRT
    return table([header, *rows], ">") + ["(and more)"] * more


def _printable(label: Any) -> str:
    return str(label) if str(label).isprintable() else repr(label)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"
