"""What lowering adds to a model's own symbols: settings, discrete variables and actions."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..memo import cached_property
from ..problem import DUE, HALT
from ..symbolic.graph import ONE, TIME, ZERO, Expr, apply, number, symbol, where

NEVER = number(math.inf)
STATUS = symbol("discrete", HALT)
"""The variable through which an action ends a member."""


class Action(NamedTuple):
    """One thing that can happen at an instant."""

    due: Expr
    changes: Mapping[Expr, Expr]
    """New values of states and of discrete variables."""
    moment: Expr
    """Its derivative is that of the time at which the action happens."""
    timer: Expr = NEVER
    """The clock at which it is next due, if that is known in advance."""
    is_kink: bool = False
    """The rates are continuous across it, so the states gain nothing from its motion."""
    is_last: bool = False
    """The member ends with it."""
    level: Expr = ZERO
    """The order of the lowest derivative of the states that it can make jump."""


class OwnTime(NamedTuple):
    """Variables, where resets or run-ins make the model's time origin + speed (clock - anchor)."""

    is_live: Expr
    """If so, the origin is 0 and the speed 1. If not, the model's own doses and events wait."""
    origin: Expr
    anchor: Expr
    speed: Expr
    resets: Expr
    """How many there have been, with the start."""


class Frame:
    """A setting is a number of the job, such as a dose's amount, passed as one more input."""

    def __init__(
        self, first_setting: int, is_steady: bool = False, has_own_time: bool = False
    ) -> None:
        self._first_setting = first_setting
        self.settings: dict[str, Expr] = {}
        self.first_values = [ZERO] * (DUE + 1)
        """Of the discrete variables. Each may use the time, the states and earlier variables."""
        self.requirements: list[Expr] = []
        """A member that does not meet these is invalid."""
        self.start = self.setting("start")
        self.alarm = self.variable(ZERO) if is_steady else ZERO
        """When a member that runs until it is steady is next looked at."""
        self.span = self.alarm - self.start if is_steady else symbol("span")
        self.counters: list[Expr] = []
        self.own_time, self.time, self.is_live = None, TIME, ONE
        if has_own_time:
            firsts = ZERO, self.setting("first time"), ZERO, ZERO, ZERO
            self.own_time = own = OwnTime(*map(self.variable, firsts))
            self.time, self.is_live = own.origin + own.speed * (TIME - own.anchor), own.is_live

    def setting(self, key: str) -> Expr:
        return self.settings.setdefault(
            key, symbol("input", self._first_setting + len(self.settings))
        )

    def variable(self, first_value: Expr) -> Expr:
        self.first_values.append(first_value)
        return symbol("discrete", len(self.first_values) - 1)

    def counter(self, first_value: Expr) -> Expr:
        """A variable that a reset gives its first value again, as if the start were there."""
        self.counters.append(self.variable(first_value))
        return self.counters[-1]

    def is_reset(self, after: Mapping[Expr, Expr]) -> Expr:
        """Whether the jump that gives these new values is one."""
        return after[own.resets] > own.resets if (own := self.own_time) else ZERO

    @property
    def direction(self) -> Expr:
        return self.setting("direction")

    @property
    def rounding(self) -> Expr:
        return self.setting("rounding")

    @property
    def negligible(self) -> Expr:
        """A size too small to have a sign: 10⁻⁷², or 10⁻³² in float32."""
        return self.rounding**5

    @property
    def rtol(self) -> Expr:
        return self.setting("rtol")

    def atol(self, state: Expr) -> Expr:
        """The least among its entries."""
        return self.setting(f"atol {state.index} {state.size}")

    @cached_property
    def slack(self) -> Expr:
        """Times this close to the present are the present."""
        return self.slack_at(TIME)

    def slack_at(self, time: Expr) -> Expr:
        return self.rounding * apply("maximum", apply("abs", time), apply("abs", self.start))

    def ties_at(self, time: Expr) -> Expr:
        """How far the clock moves through all the rows that a subject has at one time."""
        return self.setting("ties") * apply("maximum", apply("abs", time), self.setting("scale"))

    def timed(self, timer: Expr, changes: Mapping[Expr, Expr], moment: Expr) -> Action:
        return Action(timer <= self.direction * TIME + self.slack, changes, moment, timer)

    def scheduled(self, time: Expr, changes: Mapping[Expr, Expr], moment: Expr) -> Action:
        """As `timed`, in the model's time."""
        own = self.own_time
        timer = where(own.is_live, time + own.anchor, NEVER) if own else time
        return self.timed(timer, changes, moment)
