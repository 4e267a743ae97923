"""A figure as plain numbers, so that a browser can draw it and let its reader look into it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import collections
from matplotlib.colors import to_hex, to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from .canvas import BLUE

_MOST_POINTS_IN_A_LINE, _MOST_DOTS, _MOST_COLUMNS, _MOST_ROWS = 1500, 5000, 200, 100
_SHADES = 33
Mark = dict[str, Any]


def scene_of(figure: Figure) -> dict[str, Any]:
    panels = [panel for panel in figure.axes if panel.get_label() != "<colorbar>"]
    return {"title": _plain(figure.get_suptitle()), "panels": [*map(_panel, panels)]}


def _panel(panel: Any) -> dict[str, Any]:
    y = _axis(panel.yaxis, panel.get_ylim())
    for beside in panel.child_axes:
        y["asides"] = [label.get_text() for label in beside.get_yticklabels()]
    return {
        "title": _plain(panel.get_title()),
        "x": _axis(panel.xaxis, panel.get_xlim()),
        "y": y,
        "marks": [*_marks(panel)],
        "notes": [text.get_text() for text in panel.texts],
    }


def _axis(axis: Any, limits: Any) -> dict[str, Any]:
    found = {"label": _plain(axis.get_label_text()), "scale": axis.get_scale()}
    if axis.get_scale() == "symlog":
        found["linear"] = float(axis.get_transform().linthresh)
    if isinstance(axis.get_major_locator(), FixedLocator):
        names = [label.get_text() for label in axis.get_majorticklabels()]
        found["ticks"] = [*zip(_numbers(axis.get_majorticklocs()), names, strict=True)]
    return found | {"range": [*map(float, limits)]}


def _marks(panel: Any) -> Iterator[Mark]:
    if boxes := [patch.get_bbox() for patch in panel.patches]:
        x, y = (np.array([getattr(box, f"interval{axis}") for box in boxes]) for axis in "xy")
        yield {"kind": "bars", "x": _numbers(x), "y": _numbers(y), "colour": BLUE}
    for each in panel.collections:
        if isinstance(each, collections.QuadMesh):
            yield _cells(each)
        elif isinstance(each, collections.PathCollection):
            yield _dots(each)
        elif isinstance(each, collections.LineCollection):
            points = [p for segment in each.get_segments() for p in (*segment, [np.nan] * 2)]
            yield _mark("line", each, np.reshape(points, (-1, 2)), each.get_color()[0])
        else:
            yield from (_area(each, path.vertices) for path in each.get_paths())
    for line in panel.lines:
        if line.get_transform() == panel.transData and line.get_marker() != "|":
            mark = _mark("line", line, _thinned(line.get_xydata()), line.get_color())
            mark |= {"dashes": line.get_linestyle(), "opacity": line.get_alpha() or 1}
            yield mark | {"marker": line.get_marker().replace("None", "")}


def _mark(kind: str, artist: Any, points: Any, colour: Any) -> Mark:
    label = "" if artist.get_label().startswith("_") else _plain(artist.get_label())
    x, y = map(_numbers, np.asarray(points, float).T)
    return {"kind": kind, "x": x, "y": y, "colour": to_hex(colour), "label": label}


def _area(artist: Any, outline: Any) -> Mark:
    """An opaque band is blue mixed with white. It goes as a veil of blue, to suit any page."""
    red, *_, opacity = colour = to_rgba(artist.get_facecolor()[0])
    mark = _mark("area", artist, _thinned(outline, 2), BLUE if opacity == 1 else colour)
    return mark | {"opacity": 1 - red if opacity == 1 else opacity}


def _dots(artist: Any) -> Mark:
    points = np.ma.filled(artist.get_offsets(), np.nan)
    some = np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_DOTS])
    mark = _mark("dots", artist, points[some], BLUE)
    if artist.get_array() is not None:
        return mark | _shades(artist, artist.get_array()[some])
    if len(colours := artist.get_facecolor()) == 1:
        return mark | {"colour": to_hex(colours[0]), "opacity": artist.get_alpha() or 1}
    return mark | ({"colours": [*map(to_hex, colours[some])]} if len(colours) else {})


def _cells(mesh: Any) -> Mark:
    corners = mesh.get_coordinates()
    x, y = corners[0, :, 0], corners[:, 0, 1]
    every = -(-(len(x) - 1) // _MOST_COLUMNS)
    down = -(-(len(y) - 1) // _MOST_ROWS)
    values = mesh.get_array().reshape(len(y) - 1, -1)[::down, ::every]
    x, y = np.append(x[:-1:every], x[-1]), np.append(y[:-1:down], y[-1])
    edges = {"x": _numbers(x), "y": _numbers(y)}
    label = (mesh.colorbar.ax if mesh.colorbar else mesh.axes.figure.axes[-1]).get_ylabel()
    return {"kind": "cells"} | edges | _shades(mesh, values) | {"meaning": _plain(label)}


def _shades(artist: Any, values: Any) -> Mark:
    return {
        "values": _numbers(np.ma.filled(values.astype(float), np.nan)),
        "shades": [*map(to_hex, artist.get_cmap()(np.linspace(0, 1, _SHADES)))],
        "range": [float(limit or 0) for limit in artist.get_clim()],
        "meaning": _plain(artist.colorbar.ax.get_ylabel()) if artist.colorbar else "",
    }


def _thinned(points: Any, lines: int = 1) -> Any:
    """The highest and the lowest of each run stay, so that no peak is lost."""
    run = -(-2 * len(points) // (lines * _MOST_POINTS_IN_A_LINE))
    if run <= 2:
        return points
    padded = np.pad(np.nan_to_num(points[:, 1]), (0, -len(points) % run), "edge").reshape(-1, run)
    ends = np.stack([padded.argmin(1), padded.argmax(1)]) + run * np.arange(len(padded))
    return points[np.unique([0, *np.minimum(ends.ravel(), len(points) - 1), len(points) - 1])]


def _numbers(values: Any) -> Any:
    values = np.asarray(values, float)
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def _plain(text: str) -> str:
    return text.replace(r"\$", "$").strip()
