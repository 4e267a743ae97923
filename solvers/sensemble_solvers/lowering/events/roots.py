"""What an engine asks of the switches in order to find the first root in a step.

A stretch hides no root if every argument either stays within its cell or is monotone. Each function
here takes the switches, each with whether it is watched at present.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from ...symbolic.bounds import LENGTH, Motion, Stretch, spread
from ...symbolic.derivatives import tangents
from ...symbolic.graph import (
    TIME,
    ZERO,
    Expr,
    any_of,
    apply,
    is_number,
    is_zero,
    twin,
    walk,
    where,
)
from ...symbolic.intervals import Interval, larger, smaller
from ..frame import NEVER, Frame
from .cells import Signs
from .rest import sleep_time
from .switches import Switch

_CANCELLED = 1e-3
"""An argument this small beside the motion of its terms is taken to be one whose terms cancel."""
_LOOSER = 10
"""Than `rtol`, so that it binds only where the usual tolerance is mostly `atol`."""
_MOST_GROWTH = 1000


class Watch(NamedTuple):
    """See `Jumps`."""

    crossed: Expr
    ahead: Expr
    may_hide: Expr


def watch(frame: Frame, switches: Mapping[Switch, Expr], motion: Motion) -> Watch:
    crossed, ahead = ZERO, NEVER
    seeds = {y: twin("slope", y) for y in motion.states} | {TIME: frame.direction}
    speeds = tangents([switch.argument for switch in switches], seeds)
    for (switch, is_watched), speed in zip(switches.items(), speeds, strict=True):
        lower, upper = switch.cells.edges(switch.variable)
        wait = (where(speed > 0, upper, lower) - switch.argument) / speed
        ahead = where(is_watched & ~is_zero(speed) & (wait < ahead), wait, ahead)
        crossed |= is_watched & switch.cells.is_left(
            switch.variable, switch.argument, frame.negligible
        )
    stretch = Stretch(motion, lambda: frame.direction, has_remainder=True)
    doubts = (watched & _may_hide(frame, switch, stretch) for switch, watched in switches.items())
    return Watch(crossed, ahead, any_of(doubts))


def _may_hide(frame: Frame, switch: Switch, stretch: Stretch) -> Expr:
    x, (lower, upper) = switch.argument, switch.cells.edges(switch.variable)
    leaves = [node for node in walk([x]) if not node.args and stretch.motion.moves(node)]
    noise = 0.25 * frame.rounding * spread(x, {leaf: apply("abs", leaf) for leaf in leaves})
    noise = where(noise < math.inf, noise, 0) + frame.negligible

    def is_clear(values: Interval, slopes: Interval) -> Expr:
        stays = (values.low >= lower - noise) & (values.high <= upper + noise)
        return stays | (slopes.low >= 0) | (slopes.high <= 0)

    # Bounds cannot show that f(a) - f(b) stays at 0 while a equals b. Its own cubic stands in.
    values, cubic = stretch.tight_values(x), stretch.cubic(x)
    moved = spread(x, {leaf: apply("abs", leaf - stretch.before(leaf)) for leaf in leaves})
    distance = smaller(cubic[0].high - lower, upper - cubic[0].low)
    cancels = (distance + cubic[0].width < _CANCELLED * moved) & (values.width < 4 * moved)
    is_sure = is_clear(values, stretch.slopes(x)) | (cancels & is_clear(*cubic))
    return is_number(stretch.before(x)) & ~is_sure


def sign_error(frame: Frame, switches: Mapping[Switch, Expr], motion: Motion) -> Expr:
    """A squared error that keeps the signs right of arguments that are smaller than `atol`.

    Their error is measured against their own size. An argument that has only just left 0 may also
    grow only so much in a step, or the error of the dense output would swamp its start.
    """
    stretch, errors = Stretch(motion, lambda: frame.direction, has_remainder=False), [ZERO]
    for switch, is_watched in switches.items():
        x = switch.argument
        if switch.is_kink or switch.cells != Signs() or "state" not in x.kinds:
            continue
        near, far = apply("abs", stretch.before(x)), apply("abs", x)
        states = [node for node in walk([x]) if node.op == "state" and motion.moves(node)]
        sizes = {y: stretch.end_size(y) for y in states}
        allowed = _LOOSER * frame.rtol * (stretch.end_size(x) + spread(x, sizes))
        share = stretch.error(x) / (allowed + 1e-3 * frame.negligible)
        start = near + apply("abs", stretch.end_slopes(x)[0])
        is_abrupt = (_MOST_GROWTH * start < far) & (start > 0) & (far > frame.negligible)
        errors.append(where(is_watched, where(is_abrupt, math.inf, share * share), 0))
    if len(errors) == 1:
        return ZERO
    worst = functools.reduce(lambda so_far, error: larger(error, so_far), errors)
    return where(0.25 * sleep_time(frame) < LENGTH, worst, 0)
