"""The jumps that algebraic equations, delays and a steady state add to a model's own."""

from collections.abc import Mapping, Sequence

from ...symbolic.graph import Expr
from ..events.algebraic import Constraints
from ..events.breakpoints import Marks
from ..events.dynamics import Dynamics
from ..events.jumps import Extras
from ..events.steady import Settling
from ..events.switches import Latches
from ..frame import Frame
from .delays import Delays
from .outline import Outline


def lower_extras(
    outline: Outline,
    frame: Frame,
    dynamics: Dynamics,
    latches: Latches,
    delays: Delays,
    algebraic: Mapping[Expr, str],
    wrt: Sequence[Expr],
) -> Extras:
    """Once the rates are latched. Each `algebraic` state, which comes with its field, gets the rate
    that engines take."""
    constraints = settling = None
    if algebraic:
        for switch in latches.switches:  # A kink in an equation is a jump in its state's slope.
            switch.is_kink = False
        rates = dynamics.by_state(dynamics.rates)
        constraints = Constraints(frame, {z: rates[z] for z in algebraic}, [*algebraic.values()])
        dynamics.rates = list((rates | constraints.rates()).values())
    if outline.is_steady:
        rates, initial = dynamics.by_state(dynamics.rates), dynamics.by_state(dynamics.initial)
        settling = Settling(frame, rates, initial, algebraic, wrt)
    return Extras(constraints, Marks(frame, len(delays.readers)) if delays.rows else None, settling)
