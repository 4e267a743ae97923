"""Derivatives: a heat map of each output's over time, or a gradient's entries."""

import warnings
from typing import Any

import numpy as np

from ..reading import rows_of, spread_rows
from .canvas import BLUE, GREY, Canvas, shortened

_MOST_OUTPUTS, _MOST_NAMES, _MOST_MEMBERS, _MOST_VALUES = 6, 20, 2000, 2_000_000


def draw_heat_map(canvas: Canvas) -> None:
    """Plain derivatives have unlike units, so there each row has a scale of its own."""
    result = canvas.result
    name = "sensitivity" if "sensitivity" in result else "jacobian"
    rows, whose = _members(canvas, name, is_pooled=result["t"].ndim == 1)
    t, axis = canvas.along(rows_of(result, "t", rows)[0])
    order = np.argsort(t)[: np.count_nonzero(~np.isnan(t))]
    with warnings.catch_warnings(action="ignore"):  # About times that no member reached.
        values = np.nanmedian(rows_of(result, name, rows), axis=0)[order]
    shown = canvas.some(canvas.outputs, _MOST_OUTPUTS, "outputs")
    peaks = np.nan_to_num(np.abs(values)).max(axis=0)
    wrt = _largest(canvas, peaks[shown].max(axis=0))
    names = [shortened(result.labels.wrt[at]) for at in wrt]
    finite = np.abs(values[:, shown][np.isfinite(values[:, shown])])
    reach = 1 if name == "jacobian" or not finite.any() else np.quantile(finite[finite > 0], 0.98)
    panels = canvas.panels(len(shown), None, names)
    for panel, output in zip(panels, shown, strict=True):
        cells = values[:, output, wrt].T
        if name == "jacobian":
            cells = cells / np.where(peak := peaks[output, wrt], peak, 1)[:, None]
            scales = panel.secondary_yaxis("right")
            scales.set_yticks(range(len(wrt)), [f"{x:.2g}" for x in peak], color=GREY, size="small")
        look = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "rasterized": True}
        mesh = panel.pcolormesh(_edges(t[order]), np.arange(len(wrt) + 1) - 0.5, cells, **look)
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


def draw_gradient(canvas: Canvas) -> None:
    rows, whose = _members(canvas, "gradient", is_pooled=True)
    with warnings.catch_warnings(action="ignore"):  # About every member's failing.
        gradient = rows_of(canvas.result, "gradient", rows)
        low, middle, high = np.nanquantile(gradient, [0.025, 0.5, 0.975], axis=0)
    wrt = _largest(canvas, np.nan_to_num(np.maximum(-low, high)))
    names = [shortened(canvas.result.labels.wrt[at]) for at in wrt]
    (panel,) = canvas.panels(1, 1, names)
    panel.axvline(0, color=GREY, linewidth=0.8)
    panel.hlines(range(len(wrt)), low[wrt], high[wrt], color=BLUE)
    panel.plot(middle[wrt], range(len(wrt)), "o", color=BLUE)
    panel.set_yticks(range(len(wrt)), names)
    panel.set(xlabel="derivative", ylim=(len(wrt) - 0.5, -0.5))
    canvas.title(f"Gradient: {whose}" + ", and the middle 95%" * (len(rows) > 1))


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
    ranked = sorted(canvas.parameters, key=lambda at: -sizes[at])
    return np.sort(canvas.some(ranked, _MOST_NAMES, "parameters: the largest"))


def _edges(t: Any) -> Any:
    if t[0] == t[-1]:
        return t[0] + np.linspace(-0.5, 0.5, len(t) + 1)
    return np.concatenate([t[:1], (t[1:] + t[:-1]) / 2, t[-1:]])
