"""A population fit: how well it meets the data, over all subjects and for single ones."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...devices import as_numpy
from ..reading import rows_of, spread_rows
from .canvas import BLUE, COLOURS, GREY, MOST_PANELS, ORANGE, Canvas, as_title, wrapped

_MOST_SUBJECTS, _MOST_DOTS = 20_000, 20_000
_FEWEST_IN_A_MEAN, _MOST_MEANS = 15, 12
_PAIRS = ("pred", "dv"), ("ipred", "dv"), ("t", "cwres"), ("pred", "cwres")
_PURPLE = COLOURS[3]
_LETTERS = {"pred": "PRED", "ipred": "IPRED", "dv": "DV", "cwres": "CWRES", "t": "t"}


def draw_goodness(canvas: Canvas) -> None:
    if canvas.members:
        draw_subjects(canvas)
        return
    result, size = canvas.result, len(canvas.result.labels.member)
    rows = spread_rows(size, _MOST_SUBJECTS)
    arrays = {name: rows_of(result, name, rows).ravel() for name in (*_LETTERS, "cens")}
    is_censored = np.nan_to_num(arrays["cens"]) != 0
    places = np.flatnonzero(np.isfinite(arrays["dv"]) & ~is_censored)
    shown = places[spread_rows(len(places), _MOST_DOTS)]
    canvas.notes += [f"{len(shown):,} observations"] * (
        len(shown) < len(places) or len(rows) < size
    )
    canvas.notes += ["no censored ones"] * bool(is_censored.any())
    views = [*itertools.product(_endpoints(canvas, rows, 2), _PAIRS)]
    room = MOST_PANELS - len(views)
    effects = canvas.some(range(len(result.labels.random)), room, "random effects")
    panels = canvas.panels(len(views) + len(effects), across=4)
    for panel, ((name, is_own), (across, upward)) in zip(panels, views, strict=False):
        own = shown[is_own.ravel()[shown]]
        _against(panel, arrays[across][own], arrays[upward][own], is_residual=upward != "dv")
        panel.set(xlabel=_LETTERS[across], ylabel=_LETTERS[upward], title=name)
    eta, omega, shrinkage = rows_of(result, "eta", rows), result["omega"], result["shrinkage"]
    for panel, at in zip(panels[len(views) :], effects, strict=True):
        _distribution(panel, eta[:, at], float(as_numpy(omega)[at, at]))
        panel.set(xlabel=wrapped(result.labels.random[at]), ylabel="subjects")
        if np.isfinite(share := as_numpy(shrinkage)[at]):
            panel.set_title(f"shrinkage {share:z.0%}", size="medium")
    canvas.legend(panels[0])
    canvas.title(f"Population fit of {size:,} subjects: objective {float(result['objective']):.2f}")


def _endpoints(canvas: Canvas, rows: Any, most: int) -> Sequence[tuple[str, Any]]:
    """Each has units of its own, and so panels too. Gives its title, and where it was measured."""
    result = canvas.result
    if not result.labels.endpoint:
        return [("", np.ones((len(rows), result["dv"].shape[1]), bool))]
    codes, has_dv = rows_of(result, "endpoint", rows), np.isfinite(rows_of(result, "dv", rows))
    measured = {*codes[has_dv].tolist()}
    chosen = [at for at in canvas.outputs if at in measured] or canvas.outputs
    return [
        (as_title(result.labels.endpoint[at]), codes == at)
        for at in canvas.some(chosen, most, "endpoints")
    ]


def _against(panel: Any, x: Any, y: Any, is_residual: bool) -> None:
    is_known = np.isfinite(x) & np.isfinite(y)
    x, y = x[is_known], y[is_known]
    size = min(max(4000 / max(len(x), 1), 3), 14)
    panel.scatter(x, y, size, BLUE, alpha=0.5, linewidths=0, label="observation", rasterized=True)
    if not len(x):
        return
    if is_residual:
        for level, dashes in ((0, "--"), (-2, ":"), (2, ":")):
            panel.plot([x.min(), x.max()], [level, level], dashes, color=GREY, linewidth=1)
    else:
        ends = [min(x.min(), y.min()), max(x.max(), y.max())]
        panel.plot(ends, ends, "--", color=GREY, linewidth=1, label="expected")
    count = min(len(x) // _FEWEST_IN_A_MEAN, _MOST_MEANS)
    if count > 1:
        # Equal values stay in one group, since their order says nothing.
        groups = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x, side="right")
        means = [
            (x[own].mean(), y[own].mean()) for at in np.unique(groups) for own in [groups == at]
        ]
        panel.plot(*np.transpose(means), color=ORANGE, label="local mean")


def _distribution(panel: Any, eta: Any, variance: float) -> None:
    """Against the counts that a normal distribution with the estimated variance would give."""
    eta, sd = eta[np.isfinite(eta)], np.sqrt(variance)
    if not (len(eta) and 0 < sd < np.inf):
        return
    reach, bins = max(3 * sd, 1.01 * np.abs(eta).max()), min(2 * int(len(eta) ** 0.5 / 1.5) + 5, 41)
    panel.hist(eta, bins=bins, range=(-reach, reach), color=BLUE)
    x = np.linspace(-reach, reach, 101)
    density = np.exp(-0.5 * (x / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
    panel.plot(x, density * len(eta) * 2 * reach / bins, "--", color=ORANGE)
    panel.locator_params(axis="y", integer=True)


def draw_subjects(canvas: Canvas) -> None:
    result = canvas.result
    chosen = canvas.members or range(len(result.labels.member))
    endpoints = _endpoints(canvas, np.array(chosen[:MOST_PANELS]), 4)
    rows = np.array(canvas.some(chosen, MOST_PANELS // len(endpoints), "subjects"))
    t, dv, cens, pred, ipred = (
        rows_of(result, n, rows) for n in ("t", "dv", "cens", "pred", "ipred")
    )
    is_censored = np.nan_to_num(cens) != 0
    views = [*itertools.product(range(len(rows)), endpoints)]
    across = len(endpoints) if len(endpoints) > 1 else None
    panels = canvas.panels(len(views), 4 if len(views) > 9 and across != 3 else across)
    for panel, (at, (name, is_own)) in zip(panels, views, strict=True):
        order = np.argsort(t[at], kind="stable")
        order = order[(is_own[at] & (np.isfinite(ipred[at]) | np.isfinite(pred[at])))[order]]
        # Several measurements at one time are of unlike things, which no line should join.
        is_series = len(order) > 1 and np.diff(t[at, order]).all()
        for values, label, colour, line, mark in (
            (pred, "PRED", GREY, "--", "x"),
            (ipred, "IPRED", BLUE, ".-", "+"),
        ):
            look = line if is_series else mark
            panel.plot(t[at, order], values[at, order], look, color=colour, label=label)
        hollow = {"color": ORANGE, "markerfacecolor": "none"}
        own = is_own[at] & ~is_censored[at]
        panel.plot(t[at, own], dv[at, own], "o", label="DV", **hollow)
        if is_censored.any():
            own = is_own[at] & is_censored[at]
            panel.plot(t[at, own], dv[at, own], "s", color=_PURPLE, label="censored, at its limit")
        title = [canvas.member_name(rows[at])] * (len(rows) > 1) + [name] * bool(name)
        panel.set(xlabel="t", ylabel="DV", title="\n".join(title))
    canvas.legend(panels[0])
    whose = canvas.member_name(rows[0]) if len(rows) == 1 else f"{len(chosen):,} subjects"
    canvas.title(f"Data and predictions of {whose}")
