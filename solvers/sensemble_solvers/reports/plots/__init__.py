"""The right picture for a result. Nothing here touches pyplot or Matplotlib's settings."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from ...errors import SensembleError, quote, suggest
from ...formats.atomic import atomic_file
from ...result_data import ResultData
from ..reading import MEASURES
from . import derivatives, fits, indices, trajectories
from .canvas import Canvas, Picture

_DOTS_PER_INCH = 110
_DRAWINGS: dict[str, Callable[[Canvas], None]] = {
    "estimate": fits.draw_fit,
    **dict.fromkeys(MEASURES, indices.draw_indices),
    "quantiles": trajectories.draw_bands,
    "sensitivity": derivatives.draw_heat_map,
    "jacobian": derivatives.draw_heat_map,
    "gradient": derivatives.draw_gradient,
    "y": trajectories.draw_members,
}
"""By default, that of the first of these arrays which the result has."""


class Choice(NamedTuple):
    """What to show. Where nothing is chosen, the picture chooses."""

    outputs: Sequence[str] = ()
    members: Sequence[int] = ()
    parameters: Sequence[str] = ()
    array: str | None = None


def drawable(result: ResultData) -> list[str]:
    """The arrays that each have a picture of their own, the most telling first."""
    return list({_DRAWINGS[n]: n for n in reversed(_DRAWINGS) if n in result}.values())[::-1]


def output_names(result: ResultData, array: str) -> list[str]:
    """A PEtab problem has one output, and so its fit goes by its observables."""
    labels = result.labels
    if array == "estimate" and "fitted" in result:
        return labels.series
    return [] if array == "gradient" else labels.output


def parameter_names(result: ResultData, array: str) -> list[str]:
    if array in MEASURES:
        return result.labels.column
    return result.labels.wrt if array in ("sensitivity", "jacobian", "gradient") else []


def _positions(field: str, names: Sequence[str], known: list[str]) -> list[int]:
    if stray := next((name for name in names if name not in known), None):
        remedy = suggest(stray, known) if known else "Leave it out."
        raise ValueError(f"{field}: the result has no {quote(stray)}. {remedy}")
    return [*map(known.index, dict.fromkeys(names))] or [*range(len(known))]


def plot(
    result: ResultData,
    choice: Choice,
    path: str | os.PathLike[str] | None = None,
    figure: Figure | None = None,
) -> Figure:
    arrays, size = drawable(result) or ["y"], len(result.labels.member)
    array = arrays[_positions("array", [choice.array] if choice.array else [], arrays)[0]]
    known, outputs = output_names(result, array), choice.outputs
    if known is not result.labels.output and not set(outputs) <= set(known):
        _positions("outputs", outputs, result.labels.output)  # It is one that this picture lacks.
        outputs = ()
    if choice.members and "status_counts" in result:
        raise ValueError("member: this result speaks for all the members at once. Leave it out.")
    if not all(-size <= member < size for member in choice.members):
        raise ValueError(f"member: give a position from 0 to {size - 1:,}.")
    figure = Picture(dpi=_DOTS_PER_INCH) if figure is None else figure
    figure.set_layout_engine("constrained")
    canvas = Canvas(
        result,
        figure,
        _positions("outputs", outputs, known),
        [*dict.fromkeys(member % size for member in choice.members)],
        _positions("parameters", choice.parameters, parameter_names(result, array)),
    )
    try:
        _DRAWINGS[array](canvas)
    except KeyError as error:
        raise SensembleError(f"A plot needs the whole result, but {error.args[0]}") from None
    if path is not None:
        with atomic_file(Path(path).expanduser().resolve()) as file:
            figure.savefig(file, format=Path(path).suffix.lower()[1:] or None)
    return figure
