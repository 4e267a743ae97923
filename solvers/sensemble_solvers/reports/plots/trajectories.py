"""Outputs over time: a line for each of a few members, and bands for many."""

import warnings
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from ...devices import as_numpy
from ..reading import outputs_of, rows_of, spread_rows
from .canvas import BLUE, COLOURS, DASHES, MOST_PANELS, ORANGE, Canvas, moment, scale_for, wrapped
from .fields import draw_fields, has_field

_MOST_FAINT_LINES = 50
_MOST_VALUES, _FEWEST_MEMBERS, _MOST_MEMBERS = 4_000_000, 200, 20_000
_MOST_TIMES, _MOST_DOTS = 2000, 100_000
_LEVELS = [0.025, 0.25, 0.5, 0.75, 0.975]


def draw_members(canvas: Canvas) -> None:
    result, (size, times, outputs) = canvas.result, canvas.result["y"].shape
    if has_field(canvas):
        (row,) = canvas.some(canvas.members or range(size), 1, "members")
        t, y = (rows_of(result, name, np.array([row]))[0] for name in ("t", "y"))
        draw_fields(canvas, t, y, canvas.member_name(row))
        return
    has_lines = times > 1 and (size <= _MOST_FAINT_LINES or result["t"].ndim == 2)
    most = min(max(_MOST_VALUES // (times * outputs), _FEWEST_MEMBERS), _MOST_MEMBERS)
    rows = spread_rows(size, _MOST_FAINT_LINES if has_lines else most)
    if canvas.members:
        rows = np.array(canvas.some(canvas.members, _MOST_FAINT_LINES, "members"))
        has_lines = times > 1 or len(rows) == 1
    elif len(rows) < size:
        canvas.notes.append(f"{len(rows):,} drawn at random")
    shown = canvas.some(canvas.outputs, MOST_PANELS, "outputs")
    (t, axis), y = canvas.along(rows_of(result, "t", rows)), outputs_of(result, "y", rows, shown)
    for output, panel in enumerate(panels := canvas.panels(len(shown))):
        panel.set(xlabel=axis, ylabel=canvas.output_name(shown[output]))
        if has_lines:
            _lines(canvas, panel, rows, t, y[:, :, output])
        elif times == 1:
            _at_one_time(canvas, panel, rows, y[:, 0, output])
        else:
            every = slice(None, None, -(-times // _MOST_TIMES))
            with warnings.catch_warnings(action="ignore"):  # About times that no member reached.
                values = np.nanquantile(y[:, every, output], _LEVELS, axis=0).T
            _bands(panel, t[0, every], _LEVELS, values)
    if len(rows) > 1 and panels[0].get_legend_handles_labels()[0]:
        canvas.legend(panels[0])
    when = f" at {moment(axis, t[0, 0])}" if times == 1 and result["t"].ndim == 1 else ""
    count = len(canvas.members) or size
    canvas.title((canvas.member_name(rows[0]) if len(rows) == 1 else f"{count:,} members") + when)


def draw_measurements(canvas: Canvas) -> None:
    """As dots, and with their quantiles if many members have the same times."""
    result, (size, times) = canvas.result, canvas.result["dv"].shape
    rows = np.array(canvas.members or spread_rows(size, max(_MOST_DOTS // times, 1)))
    canvas.notes += [f"{len(rows):,} drawn at random"] * (len(rows) < size and not canvas.members)
    (t, axis), dv = canvas.along(rows_of(result, "t", rows)), rows_of(result, "dv", rows)
    (panel,) = canvas.panels(1)
    if result["t"].ndim == 1 and times > 1 and len(rows) > _MOST_FAINT_LINES:
        with warnings.catch_warnings(action="ignore"):
            _bands(panel, t[0], _LEVELS, np.nanquantile(dv, _LEVELS, axis=0).T)
        canvas.legend(panel)
    else:
        panel.scatter(t, dv, 9, BLUE, alpha=0.5, linewidths=0, rasterized=True)
    panel.set(xlabel=axis, ylabel="dv")
    canvas.title(f"Measurements of {len(canvas.members) or size:,} members")


def _lines(canvas: Canvas, panel: Any, rows: Any, t: Any, y: Any) -> None:
    for at, row in enumerate(rows):
        order = np.argsort(t[at])
        look: dict[str, Any] = {"color": BLUE, "alpha": 0.4, "linewidth": 1}
        if len(rows) <= len(COLOURS):
            look = {"color": COLOURS[at], "linestyle": DASHES[at % len(DASHES)]}
            look |= {"label": _described(canvas, row), "marker": "." if len(order) <= 25 else ""}
        panel.plot(t[at, order], y[at, order], **look)


def _described(canvas: Canvas, row: int) -> str:
    names = canvas.result.labels.column
    if "members" not in canvas.result or len(names) > 2:
        return canvas.member_name(row)
    values = rows_of(canvas.result, "members", np.array([row]))[0]
    return ", ".join(f"{name} = {x:.4g}" for name, x in zip(names, values, strict=True))


def _at_one_time(canvas: Canvas, panel: Any, rows: Any, y: Any) -> None:
    """Against the ensemble's one or two columns, or else as a histogram."""
    names, output = canvas.result.labels.column, panel.get_ylabel()
    if "members" in canvas.result and len(names) <= 2:
        columns = rows_of(canvas.result, "members", rows).T
        dots: dict[str, Any] = {
            "s": min(max(20_000 / len(rows), 4), 30),
            "linewidths": 0,
            "rasterized": True,
        }
        if len(names) == 1:
            panel.scatter(columns[0], y, color=BLUE, **dots)
        else:
            dots |= {"s": max(dots["s"], 16), "marker": "s"}
            canvas.figure.colorbar(
                panel.scatter(*columns, c=y, cmap="viridis", **dots), label=output
            )
        for axis, name, column in zip("xy", names, columns, strict=False):
            panel.set(**{f"{axis}label": wrapped(name), f"{axis}scale": scale_for(column)})
    elif len(rows) <= _MOST_FAINT_LINES:
        panel.plot(rows, y, "o", color=BLUE)
        panel.set_xlabel("member")
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    else:
        finite = y[np.isfinite(y)].astype(float)
        is_spread = finite.size and np.ptp(finite) > 1e-10 * np.abs(finite).max()
        middle, reach = np.median(finite) if finite.size else 0, np.abs(finite).max(initial=1)
        span = None if is_spread else (middle - reach, middle + reach)
        panel.hist(finite, bins=50, range=span, color=BLUE)
        panel.set(xlabel=output, ylabel="members")


def draw_bands(canvas: Canvas) -> None:
    result = canvas.result
    t, values, mean, count = (as_numpy(result[n]) for n in ("t", "quantiles", "mean", "count"))
    if has_field(canvas):
        draw_fields(canvas, t, mean, f"The mean of {count.max():,} members")
        return
    t, axis = canvas.along(t)
    shown = canvas.some(canvas.outputs, MOST_PANELS, "outputs")
    for panel, output in zip(panels := canvas.panels(len(shown)), shown, strict=True):
        _bands(panel, t, result.labels.quantile, values[:, output], mean[:, output])
        panel.set(xlabel=axis, ylabel=canvas.output_name(output))
    canvas.legend(panels[0])
    canvas.title(f"Spread over {count.max():,} members")


def _bands(panel: Any, t: Any, levels: list[float], values: Any, mean: Any = None) -> None:
    """Quantiles pair up from the outside in. `values` is [time, level]."""
    if len(t) == 1:  # A band needs a width.
        panel.set(xticks=t, xlim=(t[0] - 2, t[0] + 2))
        t, values, mean = t + np.array([-0.5, 0.5]), values[[0, 0]], mean[[0, 0]]
    order, ranks = np.argsort(t), np.argsort(levels)
    t, values, names = t[order], values[order][:, ranks], [f"{100 * levels[r]:g}%" for r in ranks]
    pairs = len(levels) // 2
    for at in range(0, pairs, -(-pairs // 4) or 1):
        shade = 0.2 + 0.35 * at / max(pairs - 1, 1)
        colour = 1 - shade * (1 - np.array(to_rgb(BLUE)))
        label = f"{names[at]} to {names[-1 - at]}"
        panel.fill_between(t, values[:, at], values[:, -1 - at], color=colour, label=label)
    if len(levels) % 2:
        label = "median" if names[pairs] == "50%" else names[pairs]
        panel.plot(t, values[:, pairs], color="#003B5C", label=label)
    if mean is not None:
        panel.plot(t, mean[order], "--", color=ORANGE, label="mean")
