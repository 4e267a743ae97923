"""A fit against its data; and, for members with the same data, how well each one ended."""

from typing import Any

import numpy as np

from ...devices import as_numpy
from ...result_data import ResultData
from ..reading import fixed_columns, near_the_best, rows_of, spread_rows
from .canvas import BLUE, GREY, MOST_PANELS, ORANGE, Canvas, scale_for, wrapped

_MOST_STARTS, _POINTS_IN_A_CURVE = 2000, 60


def draw_fit(canvas: Canvas) -> None:
    result, loss = canvas.result, as_numpy(canvas.result["loss"])
    fixed = fixed_columns(result) if not canvas.members and len(loss) > 1 else None
    profiled = fixed[0] if fixed and len(fixed) == 1 and "members" in result else None
    is_race = fixed == [] or profiled is not None
    has_data = "fitted" in result
    names = result.labels.series if has_data else result.labels.output
    room = MOST_PANELS - is_race
    series = canvas.some(canvas.outputs, room, "series")
    if is_race:
        rows = [int(np.argsort(loss)[0])]
    else:
        rows = [*canvas.some(canvas.members or range(len(loss)), room // len(series), "members")]
    panels = canvas.panels(len(rows) * len(series) + is_race)
    for panel, (row, at) in zip(panels, ((r, s) for r in rows for s in series), strict=False):
        _against_data(canvas, panel, row, at)
        panel.set(ylabel=wrapped(names[at]), title=canvas.member_name(row) * (len(rows) > 1))
    if profiled:
        _profile(panels[-1], result, profiled, loss)
    elif is_race:
        _waterfall(panels[-1], result, loss)
    canvas.legend(panels[0])
    among = f"The best of {len(loss):,} {'fits' if profiled else 'starts'}"
    whose = among if is_race else f"Fit of {canvas.member_name(rows[0])}"
    best = f"{whose}: loss {loss[rows[0]]:.6g}"
    canvas.title(f"Fits of {len(canvas.members) or len(loss):,} members" if len(rows) > 1 else best)


def _against_data(canvas: Canvas, panel: Any, row: int, series: int) -> None:
    """Without the model's own curve, a line joins only values that are close enough to be one."""
    result, one = canvas.result, np.array([row])
    t, axis = rows_of(result, "t", one)[0], "t"
    fitted = rows_of(result, "fitted" if "fitted" in result else "y", one)[0, :, series]
    if np.isinf(t[~np.isnan(fitted)]).any():  # A steady state has no place in time.
        t, axis = canvas.along(t)
    if "fitted" in result:
        observed = rows_of(result, "observed", one)[0, :, series]
        panel.plot(t, observed, "o", color=ORANGE, markerfacecolor="none", label="data")
    panel.set_xlabel(axis)
    curves = [c for c in result.curves if (c["member"], c["series"]) == (row, series)]
    for at, curve in enumerate(curves if axis == "t" else ()):
        panel.plot(curve["t"], curve["y"], color=BLUE, label=None if at else "fit")
    if axis != "t" or not curves:
        order = np.argsort(t)
        order = order[~np.isnan(fitted[order])]
        is_curve = len(order) >= _POINTS_IN_A_CURVE and np.diff(t[order]).all()
        panel.plot(t[order], fitted[order], "-" if is_curve else "+", color=BLUE, label="fit")


def _profile(panel: Any, result: ResultData, name: str, loss: Any) -> None:
    """The least loss at each value of the column that was held."""
    held = as_numpy(result["members"])[:, result.labels.column.index(name)]
    order = np.lexsort((loss, held))
    values, firsts = np.unique(held[order], return_index=True)
    shown = spread_rows(len(values), _MOST_STARTS)
    panel.plot(values[shown], loss[order[firsts[shown]]], ".-", color=BLUE)
    panel.set(xlabel=wrapped(name), ylabel="least loss", xscale=scale_for(values))


def _waterfall(panel: Any, result: ResultData, loss: Any) -> None:
    ranked = np.sort(loss[np.isfinite(loss)])
    panel.set(xlabel="starts, from best to worst", ylabel="loss above the best")
    if not ranked.size:
        return
    is_best, ranks = near_the_best(result, ranked), spread_rows(len(ranked), _MOST_STARTS)
    above = ranked[ranks] - ranked[0]
    panel.scatter(ranks + 1, above, 12, np.where(is_best[ranks], BLUE, GREY), linewidths=0)
    gap = ranked[~is_best][0] - ranked[0] if not is_best.all() else abs(ranked[0]) or 1
    least = 10 ** np.floor(np.log10(gap))
    panel.set_yscale("symlog", linthresh=least)
    panel.set_ylim(-0.1 * least, max(2 * above.max(), least))
    panel.locator_params(axis="x", integer=True)
    failed = f"; {len(loss) - len(ranked):,} failed" * (len(ranked) < len(loss))
    panel.set_title(f"{np.count_nonzero(is_best):,} reached the best{failed}", size="medium")
