"""What every plot shares: the panels, the colours, and which part of the result is shown."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...result_data import ResultData
from ..layout import printable

# Okabe and Ito's colours, without the yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#555555"
DASHES = ("-", "--", "-.", ":")
MOST_PANELS = 12
_PANEL_INCHES = (3.7, 2.7)
_LETTERS_PER_INCH, _LETTERS_IN_A_LINE, _LONGEST_TICK = 12, 26, 40
_STEADY = "steady state"


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never loaded."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


@dataclass
class Canvas:
    result: ResultData
    figure: Figure
    outputs: Sequence[int]
    members: list[int]
    """Empty unless some were chosen."""
    parameters: Sequence[int]
    notes: list[str] = field(default_factory=list)
    """On what is left out."""

    def some(self, entries: Sequence[Any], most: int, what: str) -> Sequence[Any]:
        if len(entries) > most:
            self.notes.append(f"{most:,} of {len(entries):,} {what}")
        return entries[:most]

    def panels(self, count: int, across: int | None = None, ticks: Sequence[str] = ()) -> list[Any]:
        """Each has room for `ticks`, one above the other."""
        across = across or (2 if count == 4 else min(count, 3))
        down = math.ceil(count / across)
        if isinstance(self.figure, Picture):
            longest = max(map(len, ticks), default=0)
            width = _PANEL_INCHES[0] + max(longest - 10, 0) / _LETTERS_PER_INCH
            height = max(_PANEL_INCHES[1], 1 + 0.22 * len(ticks))
            self.figure.set_size_inches(max(width * across, 6.5), max(height * down + 0.8, 4.2))
        panels = [self.figure.add_subplot(down, across, at + 1) for at in range(count)]
        for panel in panels:
            panel.spines[["top", "right"]].set_visible(False)
        return panels

    def legend(self, panel: Any) -> None:
        handles, labels = panel.get_legend_handles_labels()
        room, widths = _LETTERS_PER_INCH * self.figure.get_figwidth(), [len(x) + 8 for x in labels]
        across = len(labels) if sum(widths) < room else int(room // max(widths))
        self.figure.legend(
            handles, labels, loc="outside lower center", ncols=max(across, 1), frameon=False
        )

    def title(self, text: str) -> None:
        shown = f"\n(showing {', '.join(self.notes)})" if self.notes else ""
        self.figure.suptitle(text + shown)

    def output_name(self, output: int) -> str:
        return wrapped(self.result.labels.output[output])

    def along(self, t: Any) -> tuple[Any, str]:
        """Places for the times, and their axis. PEtab's are of unlike measurements."""
        if self.result.labels.output == ["simulation"]:
            return np.broadcast_to(np.arange(1, t.shape[-1] + 1), t.shape), "measurement"
        return (np.ones(t.shape), _STEADY) if np.isinf(t).all() else (t, "t")

    def member_name(self, row: int) -> str:
        """Matplotlib reads what stands between dollar signs as mathematics."""
        return f"member {printable(self.result.labels.member[row])[:30]}".replace("$", r"\$")


def wrapped(name: str) -> str:
    """For a title or an axis."""
    return textwrap.fill(shortened(name, 2 * _LETTERS_IN_A_LINE), _LETTERS_IN_A_LINE)


def as_title(label: str) -> str:
    """For a label with a user's text in it, whose dollar signs are no mathematics."""
    return wrapped(printable(label)).replace("$", r"\$")


def shortened(name: str, most: int = _LONGEST_TICK) -> str:
    """Long names tend to differ at their ends."""
    half = most // 2
    return name if len(name) <= most else f"{name[: half - 1]}\u2026{name[-half:]}"


def scale_for(values: Any) -> str:
    is_wide = values.min() > 0 and np.median(values) < values.max() / 10 > 10 * values.min()
    return "log" if is_wide else "linear"


def edges(t: Any) -> Any:
    """Of cells around these rising places."""
    if t[0] == t[-1]:
        return t[0] + np.linspace(-0.5, 0.5, len(t) + 1)
    return np.concatenate([t[:1], (t[1:] + t[:-1]) / 2, t[-1:]])


def as_literal(name: str) -> str:
    """A legend leaves out a label that starts with an underscore."""
    return f" {name}" if name.startswith("_") else name


def moment(axis: str, place: float) -> str:
    """A place from `Canvas.along`, in words."""
    return axis if axis == _STEADY else f"{axis} = {place:g}"
