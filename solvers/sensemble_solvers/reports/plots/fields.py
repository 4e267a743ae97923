"""An array among the outputs, as a field: over space and time, or with two axes in snapshots."""

from typing import Any

import numpy as np

from ...array_labels import Part
from ...result_data import parts_along
from .canvas import BLUE, MOST_PANELS, Canvas, edges, moment, wrapped

_FEWEST_ENTRIES, _MOST_CELLS = 5, 400


def has_field(canvas: Canvas) -> bool:
    return bool(canvas.result.labels.shapes) and any(part.shape for part in _parts(canvas))


def _parts(canvas: Canvas) -> list[Part]:
    """The chosen outputs, where a field counts as one if all of it was chosen."""
    names = canvas.result.labels.output
    is_chosen = np.zeros(len(names), bool)
    is_chosen[canvas.outputs] = True
    found = []
    for part in parts_along(canvas.result.labels, "output"):
        own = part.start + np.flatnonzero(is_chosen[part.start : part.stop])
        is_field = len(own) == part.stop - part.start >= _FEWEST_ENTRIES
        found += [part] if is_field else [Part(names[at], at, ()) for at in own.tolist()]
    return found


def draw_fields(canvas: Canvas, t: Any, y: Any, title: str) -> None:
    """`y` is [time, output]."""
    order = np.argsort(t)[: max(np.count_nonzero(~np.isnan(t)), 1)]
    t, axis = canvas.along(t[order])
    t, parts = np.nan_to_num(t), _parts(canvas)
    # Where a member ended early, the snapshots are spread over the times that it reached.
    reached = np.flatnonzero(~np.isnan(y).all(axis=1)[order])
    reached = reached if reached.size else np.arange(len(t))
    snapshots = reached[_spread(len(reached), 4 if len(parts) == 1 else 3)]
    shown = [(p, at) for p in parts for at in (snapshots if len(p.shape) > 1 else [None])]
    shown = [*canvas.some(shown, MOST_PANELS, "panels")]
    for panel, (part, at) in zip(canvas.panels(len(shown)), shown, strict=True):
        values, name = part.of(y, 1), wrapped(part.name)
        if not part.shape:
            panel.plot(t, values[order], color=BLUE, marker="." if len(t) <= 25 else "")
            panel.set(xlabel=axis, ylabel=name)
        elif at is not None:
            # Further axes are cut through their middle.
            middle = [length // 2 for length in part.shape[:-2]]
            planes = values[(slice(None), *middle)]
            rows, columns = map(np.arange, part.shape[-2:])
            name += f"[{', '.join(map(str, middle))}]" if middle else ""
            _cells(canvas, panel, columns, rows, planes[order[at]], planes[order[snapshots]], name)
            panel.set(xlabel="column", ylabel="row", title=moment(axis, t[at]))
            panel.invert_yaxis()
        elif t[0] == t[-1]:
            panel.plot(values[order[0]], color=BLUE)
            panel.set(xlabel="index", ylabel=name, title=moment(axis, t[0]))
        else:
            _cells(canvas, panel, t, np.arange(part.shape[0]), values[order].T, values, name)
            panel.set(xlabel="t", ylabel=f"index of {name}")
    canvas.title(title)


def _cells(canvas: Canvas, panel: Any, x: Any, y: Any, values: Any, scale: Any, name: str) -> None:
    """The colours span the values in `scale`."""
    across, down = _spread(len(x), _MOST_CELLS), _spread(len(y), _MOST_CELLS)
    if (
        len(across) * len(down) < values.size
        and (note := "evenly spaced cells") not in canvas.notes
    ):
        canvas.notes.append(note)
    finite = scale[np.isfinite(scale)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    look = {"cmap": "viridis", "vmin": low, "vmax": high, "rasterized": True}
    sides = [edges(places) for places in (x[across], y[down])]
    for side, places in zip(sides, (x, y), strict=True):
        if places.dtype.kind == "i":
            side[[0, -1]] = -0.5, len(places) - 0.5
    mesh = panel.pcolormesh(*sides, values[np.ix_(down, across)], **look)
    panel.locator_params(axis="both" if x.dtype.kind == "i" else "y", integer=True)
    canvas.figure.colorbar(mesh, ax=panel, label=name)


def _spread(length: int, most: int) -> Any:
    """Positions from the first to the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)
