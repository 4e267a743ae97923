"""When an explicit method gives a member up as stiff: after three looks in a row at which

    h |λ| > boundary / 2,    with (h |λ|)² ≈ |h² J² e| / |e|.

If stability is what keeps the steps short, the step's error e lies along the fastest mode λ of the
Jacobian J. An engine applies J by differences, now and then, and only if the end is still far.
"""

import math
from dataclasses import dataclass
from typing import Any

from ...problem import Problem
from ...status import FIRST_FAILURE, Status
from .step_size import Arithmetic

GAVE_UP = 99
"""A status that no result has, since such a member is solved again."""
FIRST_LOOK = 10
_VOTES = 3
_STEPS_BETWEEN_VOTES, _FEWEST_STEPS_BETWEEN_LOOKS = 2, 6
_SHARE_OF_BOUNDARY = 0.5
_STEPS_WORTH_A_STIFF_SOLVE = 1000
_MOST_COST_OF_A_SPARSE_STEP = 20
_NEARLY_AS_FAR = 0.99


def patience(problem: Problem, max_steps: int, has_sparse_lu: bool = False) -> float:
    """A stiff step costs more beside an explicit one as the matrix grows, unless it is sparse."""
    most = _MOST_COST_OF_A_SPARSE_STEP if has_sparse_lu and problem.has_arrays else math.inf
    return min(_STEPS_WORTH_A_STIFF_SOLVE * min(max(1, problem.state_count / 20), most), max_steps)


def needs_stiff_method(xp: Any, status: Any, steps: Any, t_final: Any, start: Any, end: Any) -> Any:
    """After the explicit pass. A flaw at the very start or in the outputs is not the method's."""
    on_the_way = (steps > 0) & (abs(t_final - start) < abs(end - start))
    crawled = (status == Status.STEP_LIMIT.value) | (status == Status.STEP_TOO_SMALL.value)
    return (status == GAVE_UP) | crawled | (status == Status.NOT_FINITE.value) & on_the_way


def fell_short(xp: Any, status: Any, t_final: Any, first_t_final: Any, start: Any) -> Any:
    """After the stiff pass: whether it failed sooner than the explicit one."""
    is_short = abs(t_final - start) < _NEARLY_AS_FAR * abs(first_t_final - start)
    return (status >= FIRST_FAILURE.value) & is_short


@dataclass(frozen=True)
class StiffnessTest:
    """Counts are real numbers here."""

    ops: Arithmetic
    boundary: float
    """How far the method's region of stability reaches along the negative axis."""
    epsilon: float

    def perturbation(self, rtol: Any) -> Any:
        """The size of a difference, in units of the tolerance."""
        return self.ops.maximum(self.epsilon**0.5 / rtol, 1.0)

    def vote(self, growth: Any, votes: Any, steps: Any) -> tuple[Any, Any, Any]:
        """The votes in a row, the next look, and whether to give up.

        `growth` is the fourth power of the step times the fastest rate.
        """
        ops = self.ops
        is_stiff = (growth > (_SHARE_OF_BOUNDARY * self.boundary) ** 4) & (growth < math.inf)
        votes = ops.where(is_stiff, votes + 1, 0.0)
        pause = ops.maximum(0.125 * steps, _FEWEST_STEPS_BETWEEN_LOOKS)
        return votes, steps + ops.where(is_stiff, _STEPS_BETWEEN_VOTES, pause), votes >= _VOTES
