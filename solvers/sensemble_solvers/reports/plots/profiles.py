"""Each parameter's profile, with the threshold and the interval that it gives."""

import numpy as np

from ...devices import as_numpy
from .canvas import BLUE, GREY, MOST_PANELS, ORANGE, Canvas, scale_for, wrapped


def draw_profiles(canvas: Canvas) -> None:
    result, labels = canvas.result, canvas.result.labels
    names = ("profile_value", "profile_loss", "interval", "interval_end", "threshold")
    values, losses, intervals, ends, thresholds = (as_numpy(result[name]) for name in names)
    least = np.fmin.reduce(as_numpy(result["loss"]))
    shown = canvas.some(canvas.parameters, MOST_PANELS, "parameters")
    panels = canvas.panels(len(shown))
    for panel, at in zip(panels, shown, strict=True):
        is_known, rise = np.isfinite(losses[at]), thresholds[at] - least
        x, y, closed = (
            values[at, is_known],
            losses[at, is_known] - least,
            intervals[at, ends[at] == 0],
        )
        panel.plot(x, y, ".-", color=BLUE, label="profile")
        panel.plot(x, np.full(len(x), rise), "--", color=GREY, label="threshold")
        panel.plot(
            closed, np.full(len(closed), rise), "o", color=ORANGE, label="end of the interval"
        )
        sides = zip(labels.bound, ends[at], strict=True)
        title = ", ".join(f"{side} end: {labels.interval_end[end]}" for side, end in sides if end)
        panel.set_title(title, size="medium")
        panel.set(xlabel=wrapped(labels.wrt[at]), ylabel="loss above the best")
        if len(x) and rise > 0:
            panel.set(xscale=scale_for(x), ylim=(min(y.min(), 0) - 0.05 * rise, 1.6 * rise))
    canvas.legend(panels[0])
    canvas.title(f"Profiles around the loss {least:.6g}")
