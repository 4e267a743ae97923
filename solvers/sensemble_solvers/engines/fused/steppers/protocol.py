"""What the integrator and the adjoint ask of a method. A step is the map y -> Φ(t, y, h)."""

from collections.abc import Sequence
from typing import Protocol

from ...control.error_estimates import NullRule
from ..codegen.pullback import Pullback
from ..codegen.system import System
from ..ir.code import Array
from ..ir.values import Index, Lanes
from .dense_output import DenseOutput
from .norms import Norm


class Step(Protocol):
    """Making one writes the code of its stages."""

    t_new: Lanes
    """A method may end the step sooner than it was planned to."""
    length: Lanes
    proposal: Lanes | None
    """The next step's length, if the method can tell it better than the error can."""
    y_new: Array
    slope_new: Array

    def estimate(self, i: Index) -> Lanes:
        """A component of the error, but for a common factor."""

    def outline(self, i: Index) -> tuple[Lanes, Lanes, Lanes]:
        """A state's slopes by the clock at the two ends, and its error, of either sign."""

    def error(self, norm: Norm) -> tuple[Lanes, Lanes]:
        """The squared error in units of the tolerance, and whether the step is finite."""

    def dense_output(self) -> DenseOutput: ...

    def dense_error(self, norm: Norm, dense: DenseOutput) -> Lanes | None:
        """The squared error between the step's ends, if `error` does not bound it."""

    def slip(self, dense: DenseOutput, t: Lanes, lanes: Lanes) -> None:
        """Store how far the solution's slopes at a jump differ from the rates there."""


class AdjointStep(Protocol):
    """Making one takes the step again, and keeps what its transpose needs."""

    seeds: list[Array]
    """What `seed` leaves for `pull_back`. The sweep clears them after a step that used them."""

    def dense_output(self) -> DenseOutput: ...

    def seed(self, by_part: Sequence[Array], lanes: Lanes) -> None:
        """Take in the cotangents of the dense output's parts, in the lanes that use it."""

    def pull_back(self, cotangent: Array, lanes: Lanes) -> None:
        """λ <- (∂Φ/∂y)ᵀ λ, and add (∂Φ/∂p)ᵀ λ to the pending gradient."""


class Stepper(Protocol):
    order: int
    """The error estimate goes as the step to this power."""
    is_stiff: bool
    """Only a stiff method's steps are asked for their `slip`."""
    boundary: float | None
    """How far the region of stability reaches along the negative axis, if it ends."""
    taped_stages: int
    """How many of a step's evaluations keep their activations for an adjoint."""
    null_rules: list[NullRule]
    """Those that its steps ask the norm to scale."""

    def step(
        self, system: System, t: Lanes, t_new: Lanes, y: Array, slope: Array, norm: Norm
    ) -> Step: ...

    def adjoint_step(self, pullback: Pullback, t: Lanes, t_new: Lanes, y: Array) -> AdjointStep: ...
