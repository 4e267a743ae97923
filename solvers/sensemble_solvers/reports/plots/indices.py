"""Sensitivity indices with their intervals: bars at one time, and lines over several."""

from typing import Any

import numpy as np

from ...devices import as_numpy
from ..reading import MEASURES
from .canvas import BLUE, COLOURS, DASHES, MOST_PANELS, Canvas, as_literal, moment, shortened

_MOST_BARS = 20
_TITLES = {
    "first_order": "Sobol indices",
    "mu_star": "Morris's elementary effects",
    "total_order_bound": "Derivative-based measures",
}


def draw_indices(canvas: Canvas) -> None:
    result, measures = canvas.result, [name for name in MEASURES if name in canvas.result]
    arrays = {name: as_numpy(array) for name, array in result.items()}
    shown = canvas.some(canvas.outputs, MOST_PANELS // 3, "outputs")
    ranking = arrays.get("total_order", arrays[measures[0]])[:, shown]
    times = np.flatnonzero(np.nan_to_num(ranking).any(axis=(1, 2)))
    t, axis = canvas.along(arrays["t"])
    times = times[np.argsort(t[times])] if times.size else np.array([-1])
    is_one_time = len(times) == 1
    peaks = np.nan_to_num(ranking).max(axis=(0, 1))
    order = sorted(canvas.parameters, key=lambda at: -peaks[at])
    columns = canvas.some(
        order, _MOST_BARS if is_one_time else len(COLOURS), "columns: the largest"
    )
    names = [shortened(result.labels.column[column]) for column in columns]
    across = len(measures) if len(measures) > 1 else None
    panels = canvas.panels(len(shown) * len(measures), across, names if is_one_time else ())
    places = ((output, measure) for output in shown for measure in measures)
    for at, (panel, (output, measure)) in enumerate(zip(panels, places, strict=True)):
        values = arrays[measure][times, output][:, columns]
        ends = arrays.get(f"{measure}_interval")
        ends = None if ends is None else ends[times, output][:, columns]
        panel.set_title(canvas.output_name(output))
        if is_one_time:
            _bars(panel, names, values[0], None if ends is None else ends[0])
        else:
            _lines(panel, t[times], names, values, ends)
            panel.set_xlabel(axis)
        panel.set(**{"xlabel" if is_one_time else "ylabel": MEASURES[measure]})
        if at % len(measures):
            (panel.sharex if is_one_time else panel.sharey)(panels[at - 1])
            panel.autoscale(axis="x" if is_one_time else "y")
    if not is_one_time:
        canvas.legend(panels[0])
    when = f" at {moment(axis, t[times[0]])}" if is_one_time else ""
    canvas.title(f"{_TITLES[measures[0]]}{when}, with confidence intervals")


def _bars(panel: Any, names: list[str], values: Any, ends: Any) -> None:
    reach = None if ends is None else np.nan_to_num(ends[:, 1] - values)
    panel.barh(range(len(names)), np.nan_to_num(values), 0.6, xerr=reach, color=BLUE, capsize=3)
    panel.set_yticks(range(len(names)), names)
    panel.invert_yaxis()
    if np.isnan(values).all():
        panel.text(
            0.5, 0.5, "no variance, or too few points", ha="center", transform=panel.transAxes
        )


def _lines(panel: Any, t: Any, names: list[str], values: Any, ends: Any) -> None:
    for at, name in enumerate(names):
        dashes = DASHES[at % len(DASHES)]
        panel.plot(t, values[:, at], color=COLOURS[at], linestyle=dashes, label=as_literal(name))
        if ends is not None:
            panel.fill_between(t, *ends[:, at].T, color=COLOURS[at], alpha=0.2, linewidth=0)
