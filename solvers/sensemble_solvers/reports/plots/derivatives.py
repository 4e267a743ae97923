"""Derivatives: a heat map of each output's over time, a gradient's entries, or a Hessian."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...devices import as_numpy
from ..reading import outputs_of, rows_of, spread_rows
from .canvas import BLUE, GREY, Canvas, edges, shortened

_MOST_OUTPUTS, _MOST_NAMES, _MOST_MEMBERS, _MOST_VALUES = 6, 20, 2000, 2_000_000


def draw_heat_map(canvas: Canvas) -> None:
    """Plain derivatives have unlike units, so there each row has a scale of its own."""
    result = canvas.result
    name = "sensitivity" if "sensitivity" in result else "jacobian"
    rows, whose = _members(canvas, name, is_pooled=result["t"].ndim == 1)
    t, axis = canvas.along(rows_of(result, "t", rows)[0])
    order = np.argsort(t)[: np.count_nonzero(~np.isnan(t))]
    shown = canvas.some(canvas.outputs, _MOST_OUTPUTS, "outputs")
    with warnings.catch_warnings(action="ignore"):  # About times that no member reached.
        values = np.nanmedian(outputs_of(result, name, rows, shown), axis=0)[order]
    peaks = np.nan_to_num(np.abs(values)).max(axis=0)
    wrt = _largest(canvas, peaks.max(axis=0))
    names = [shortened(result.labels.wrt[at]) for at in wrt]
    finite = np.abs(values[np.isfinite(values)])
    reach = 1 if name == "jacobian" or not finite.any() else np.quantile(finite[finite > 0], 0.98)
    panels = canvas.panels(len(shown), None, names)
    for at, (panel, output) in enumerate(zip(panels, shown, strict=True)):
        cells = values[:, at, wrt].T
        if name == "jacobian":
            cells = cells / np.where(peak := peaks[at, wrt], peak, 1)[:, None]
            scales = panel.secondary_yaxis("right")
            scales.set_yticks(range(len(wrt)), [f"{x:.2g}" for x in peak], color=GREY, size="small")
        look = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "rasterized": True}
        mesh = panel.pcolormesh(edges(t[order]), np.arange(len(wrt) + 1) - 0.5, cells, **look)
        panel.set_yticks(range(len(wrt)), names)
        panel.set(xlabel=axis, title=canvas.output_name(output), facecolor="#BBBBBB")
        panel.invert_yaxis()
        if len(order) == 1:
            panel.set_xticks(t[order])
    if name == "jacobian":
        label, extend, head = "share of the row's largest (in grey)", "neither", "Derivatives"
    else:
        label, extend, head = "d ln(output) / d ln(parameter)", "both", "Normalised sensitivities"
    canvas.figure.colorbar(mesh, ax=panels, label=label, extend=extend)
    canvas.title(f"{head}: {whose}")


def draw_hessian(canvas: Canvas) -> None:
    rows, whose = _members(canvas, "hessian", is_pooled=True)
    _matrix(canvas, "hessian", rows, "entry, with the diagonal scaled to 1")
    canvas.title(f"Hessian: {whose}")


def draw_covariance(canvas: Canvas) -> None:
    best = int(np.argsort(as_numpy(canvas.result["loss"]))[0])
    rows = canvas.some(canvas.members or [best], 1, "members")
    _matrix(canvas, "covariance", np.array(rows), "correlation")
    canvas.title(f"Correlations of the estimates: {canvas.member_name(rows[0])}")


def _matrix(canvas: Canvas, name: str, rows: Any, meaning: str) -> None:
    """Entries have unlike units, so each is divided by the roots of its two diagonal ones."""
    with warnings.catch_warnings(action="ignore"):  # About members that failed.
        matrix = np.nanmedian(rows_of(canvas.result, name, rows), axis=0)
        own = np.sqrt(np.abs(np.diag(matrix)))
        wrt = _largest(canvas, np.nan_to_num(own))
        cells = np.where(matrix, np.clip(matrix / np.outer(own, own), -1, 1), 0)[np.ix_(wrt, wrt)]
    names = [shortened(canvas.result.labels.wrt[at]) for at in wrt]
    (panel,) = canvas.panels(1, 1, names)
    sides = np.arange(len(wrt) + 1) - 0.5
    mesh = panel.pcolormesh(sides, sides, cells, cmap="RdBu_r", vmin=-1, vmax=1)
    panel.set_xticks(range(len(wrt)), names, rotation=90)
    panel.set_yticks(range(len(wrt)), names)
    panel.set_facecolor("#BBBBBB")
    panel.invert_yaxis()
    canvas.figure.colorbar(mesh, ax=panel, label=meaning)


def draw_hessian_product(canvas: Canvas) -> None:
    draw_gradient(canvas, "hessian_product", "Hessian times the direction")


def draw_gradient(canvas: Canvas, name: str = "gradient", head: str = "Gradient") -> None:
    rows, whose = _members(canvas, name, is_pooled=True)
    # NumPy's nanquantile takes the columns one by one, and a member fails as a whole.
    gradient = rows_of(canvas.result, name, rows)
    known = gradient[~np.isnan(gradient).any(axis=1)]
    with np.errstate(invalid="ignore"):
        spread = np.quantile(known if len(known) else gradient, [0.025, 0.5, 0.975], axis=0)
    _entries(canvas, canvas.result.labels.wrt, *spread)
    canvas.title(f"{head}: {whose}" + ", and the middle 95%" * (len(rows) > 1))


def draw_shared_gradient(canvas: Canvas) -> None:
    gradient = as_numpy(canvas.result["shared_gradient"])
    _entries(canvas, canvas.result.labels.entry, gradient, gradient, gradient)
    canvas.title("Gradient by the shared parameters, summed over the members")


def _entries(canvas: Canvas, labels: Sequence[str], low: Any, middle: Any, high: Any) -> None:
    wrt = _largest(canvas, np.nan_to_num(np.maximum(-low, high)))
    names = [shortened(labels[at]) for at in wrt]
    (panel,) = canvas.panels(1, 1, names)
    panel.axvline(0, color=GREY, linewidth=0.8)
    panel.hlines(range(len(wrt)), low[wrt], high[wrt], color=BLUE)
    panel.plot(middle[wrt], range(len(wrt)), "o", color=BLUE)
    panel.set_yticks(range(len(wrt)), names)
    panel.set(xlabel="derivative", ylim=(len(wrt) - 0.5, -0.5))


def _members(canvas: Canvas, name: str, is_pooled: bool) -> tuple[Any, str]:
    size, *shape = canvas.result[name].shape
    chosen = canvas.members or [0] * (size == 1 or not is_pooled)
    if len(chosen) == 1 or not is_pooled:
        return np.array(canvas.some(chosen, 1, "members")), canvas.member_name(chosen[0])
    if chosen:
        return np.array(chosen), f"the median of {len(chosen):,} members"
    rows = spread_rows(size, min(max(_MOST_VALUES // np.prod(shape), 9), _MOST_MEMBERS))
    canvas.notes += [f"{len(rows):,} drawn at random"] * (len(rows) < size)
    return rows, f"the median of {size:,} members"


def _largest(canvas: Canvas, sizes: Any) -> Any:
    chosen = np.asarray(canvas.parameters)
    ranked: Any = chosen[np.argsort(-sizes[chosen], kind="stable")]
    return np.sort(canvas.some(ranked, _MOST_NAMES, "parameters: the largest"))
