"""A visual predictive check: observed quantiles, over the intervals of the simulated ones."""

from typing import Any

import numpy as np

from ...devices import as_numpy
from ..populations import is_outside
from ..reading import spread_rows
from .canvas import BLUE, COLOURS, GREY, MOST_PANELS, ORANGE, Canvas, as_title

_MOST_DOTS, _MOST_QUANTILES = 3000, 7
_GREEN = COLOURS[2]


def draw_check(canvas: Canvas) -> None:
    labels, arrays = canvas.result.labels, {n: as_numpy(a) for n, a in canvas.result.items()}
    sides = [side for side in ("below", "above") if f"observed_{side}" in arrays]
    strata = [at for at in canvas.outputs if at in arrays["stratum"]]
    strata = [*canvas.some(strata, 4 if sides else MOST_PANELS, "strata")]
    levels = canvas.some(np.argsort(labels.quantile).tolist(), _MOST_QUANTILES, "quantiles")
    panels = canvas.panels(len(strata) * (1 + len(sides)), len(strata) if sides else None)
    outer = [at for at in levels if labels.quantile[at] != 0.5]
    names = dict.fromkeys(outer[:1], ", ".join(f"{100 * labels.quantile[at]:g}%" for at in outer))
    for at, stratum in enumerate(strata):
        main, *others = own_panels = panels[at :: len(strata)]
        bins = np.flatnonzero(arrays["stratum"] == stratum)
        _data(main, arrays, bins)
        for level in levels:
            name = names.get(level) if level in outer else "median"
            _compare(main, arrays, "quantiles", bins, (level,), level not in outer, name)
        title = as_title(labels.stratum[stratum])
        main.set_ylabel(labels.plotted[1])
        for panel, side in zip(others, sides, strict=True):
            _compare(panel, arrays, side, bins, (), True, None)
            limit = arrays["limits"][bins[0], int(side == "above")]
            panel.set(ylabel=f"share {side} " + (f"{limit:g}" if limit == limit else "a limit"))
            panel.set(ylim=(-0.04, 1.04), xlim=main.get_xlim())
        for panel in own_panels:
            panel.set(xlabel=labels.plotted[0], title=title * (labels.stratum != ["all"]))
    if panels:
        canvas.legend(panels[0])
    confidence, count = 100 * float(arrays["confidence"]), int(arrays["replicates"])
    canvas.title(f"Predictive check: {confidence:g}% intervals of {count:,} simulated studies")


def _data(panel: Any, arrays: dict[str, Any], bins: Any) -> None:
    own = np.flatnonzero(np.isin(arrays["point_bin"], bins))
    own = own[spread_rows(len(own), _MOST_DOTS)]
    x, y = arrays["point_time"][own], arrays["point_value"][own]
    size = min(max(2000 / len(own), 3), 9)
    panel.scatter(x, y, size, GREY, alpha=0.4, linewidths=0, label="data", rasterized=True)


def _compare(
    panel: Any,
    arrays: dict[str, Any],
    name: str,
    bins: Any,
    level: tuple[int, ...],
    is_central: bool,
    label: str | None,
) -> None:
    t, place = arrays["bin_time"][bins], (bins, *level)
    observed, ends = arrays[f"observed_{name}"][place], arrays[f"simulated_{name}_interval"][place]
    across, band = t, ends
    if len(t) == 1:  # A band needs a width.
        low, high = arrays["bin_edges"][bins[0]]
        across, band = [low, high] if low < high else [low - 0.5, high + 0.5], ends[[0, 0]]
    colour = _GREEN if is_central else BLUE
    panel.fill_between(
        across,
        *band.T,
        color=colour,
        alpha=0.3,
        linewidth=0,
        label=label and f"simulated {label}",
    )
    look = ".-" if is_central else ".--"
    panel.plot(t, observed, look, color=ORANGE, label=label and f"observed {label}")
    if (outside := is_outside(observed, ends)).any():
        panel.plot(t[outside], observed[outside], "o", color=ORANGE, markerfacecolor="none", ms=9)
