"""The right picture for a result. Nothing here touches pyplot or Matplotlib's settings."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from ...array_labels import Shapes, parts_of
from ...errors import SensembleError, quote, suggest
from ...formats.atomic import atomic_file
from ...result_data import ResultData
from ..reading import MEASURES
from . import derivatives, fits, indices, populations, predictive_checks, profiles, trajectories
from .canvas import MOST_PANELS, Canvas, Picture

_DOTS_PER_INCH = 110
_DRAWINGS: dict[str, Callable[[Canvas], None]] = {
    "omega": populations.draw_goodness,
    "pred": populations.draw_subjects,
    "observed_quantiles": predictive_checks.draw_check,
    "interval": profiles.draw_profiles,
    "estimate": fits.draw_fit,
    "covariance": derivatives.draw_covariance,
    "hessian": derivatives.draw_hessian,
    "hessian_product": derivatives.draw_hessian_product,
    **dict.fromkeys(MEASURES, indices.draw_indices),
    "quantiles": trajectories.draw_bands,
    "sensitivity": derivatives.draw_heat_map,
    "jacobian": derivatives.draw_heat_map,
    "gradient": derivatives.draw_gradient,
    "shared_gradient": derivatives.draw_shared_gradient,
    "y": trajectories.draw_members,
    "dv": trajectories.draw_measurements,
}
"""By default, that of the first of these arrays which the result has."""
_BY_PARAMETER = ("gradient", "hessian", "hessian_product", "covariance", "interval")


class Choice(NamedTuple):
    """What to show. Where nothing is chosen, the picture chooses."""

    outputs: Sequence[str] = ()
    members: Sequence[int] = ()
    parameters: Sequence[str] = ()
    array: str | None = None


def drawable(result: ResultData) -> list[str]:
    """The arrays that each have a picture of their own, the most telling first."""
    names = [n for n in _DRAWINGS if n in result and (n != "gradient" or result.labels.wrt)]
    return list({_DRAWINGS[n]: n for n in reversed(names)}.values())[::-1]


def output_names(result: ResultData, array: str) -> list[str]:
    """A PEtab problem has one output, and so its fit goes by its observables."""
    labels = result.labels
    if array == "estimate" and "fitted" in result:
        return labels.series
    if array == "observed_quantiles":
        return labels.stratum
    if array in ("omega", "pred"):
        return labels.endpoint
    if array == "dv":
        return []
    return [] if array.endswith("gradient") or array in _BY_PARAMETER else labels.output


def parameter_names(result: ResultData, array: str) -> Sequence[str]:
    if array == "shared_gradient":
        return result.labels.entry
    if array in MEASURES:
        return result.labels.column
    return result.labels.wrt if array in ("sensitivity", "jacobian", *_BY_PARAMETER) else []


def choices(result: ResultData, labels: Sequence[str]) -> list[str]:
    """Few enough names to offer: a large array is one of them."""
    return [
        name
        for part in parts_of(labels, result.labels.shapes)
        for name in (
            labels[part.start : part.stop] if part.stop - part.start <= MOST_PANELS else [part.name]
        )
    ]


def _positions(
    field: str, names: Sequence[str], known: Sequence[str], shapes: Shapes
) -> Sequence[int]:
    """An array's name stands for those of its entries that are there."""
    if not names:
        return range(len(known))
    parts, places = parts_of(known, shapes), dict[str, list[int]]()
    for name in names:
        own = [p for p in parts if name in (p.name, p.name.partition("[")[0])]
        places[name] = [at for part in own for at in range(part.start, part.stop)]
        try:
            places[name] = places[name] or [known.index(re.sub(r", *", ", ", name))]
        except ValueError:
            remedy = suggest(name, [part.name for part in parts]) if known else "Leave it out."
            raise ValueError(f"{field}: the result has no {quote(name)}. {remedy}") from None
    return [*dict.fromkeys(itertools.chain(*places.values()))]


def plot(
    result: ResultData,
    choice: Choice,
    path: str | os.PathLike[str] | None = None,
    figure: Figure | None = None,
) -> Figure:
    arrays, size = drawable(result) or ["y"], len(result.labels.member)
    array = arrays[_positions("array", [choice.array] if choice.array else [], arrays, {})[0]]
    known, outputs = output_names(result, array), choice.outputs
    shapes = result.labels.shapes
    if known is not result.labels.output and not set(outputs) <= set(known):
        try:  # It may be one that this picture lacks.
            _positions("outputs", outputs, result.labels.output, shapes)
            outputs = ()
        except ValueError:
            if not known:
                raise
    if choice.members and "status_counts" in result:
        raise ValueError("member: this result speaks for all the members at once. Leave it out.")
    if not all(-size <= member < size for member in choice.members):
        raise ValueError(f"member: give a position from 0 to {size - 1:,}.")
    figure = Picture(dpi=_DOTS_PER_INCH) if figure is None else figure
    figure.set_layout_engine("constrained")
    canvas = Canvas(
        result,
        figure,
        _positions("outputs", outputs, known, shapes),
        [*dict.fromkeys(member % size for member in choice.members)],
        _positions("parameters", choice.parameters, parameter_names(result, array), shapes),
    )
    try:
        _DRAWINGS[array](canvas)
    except KeyError as error:
        raise SensembleError(f"A plot needs the whole result, but {error.args[0]}") from None
    if path is not None:
        with atomic_file(Path(path).expanduser().resolve()) as file:
            figure.savefig(file, format=Path(path).suffix.lower()[1:] or None)
    return figure
