"""One step of each method, forward and in reverse. The explicit ones are Diffrax's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from ..control.error_estimates import NullRule
from .field import Field

Norm = Callable[[Any, Any], Any]
"""The squared size of values in units of the tolerance, given the sizes of the states."""
PullBack = Callable[[tuple[Any, Any]], tuple[Any, Any]]
"""From the cotangents of the new state and the dense output, those of the state and the inputs."""


class Trial(NamedTuple):
    y: Any
    error: Any
    check: Any
    """The sum of the method's second estimate."""
    slope: Any
    dense: Any
    is_sound: Any
    damp: Callable[[Any], Any]
    """Takes the stiff modes out of a vector."""


@dataclass(frozen=True)
class Method(ABC):
    solver: Any
    error_order: int
    has_dense_output: bool
    """As accurate as its steps. Otherwise steps end on the save times."""
    boundary: float | None
    """How far its region of stability reaches along the negative axis, if it is explicit."""
    degree: int
    """Of its dense output."""
    check: NullRule

    @abstractmethod
    def step(
        self, field: Field, t: Any, t_new: Any, y: Any, slope: Any, norm: Norm, wanted: Any
    ) -> Trial: ...

    @abstractmethod
    def linearise(
        self, field: Field, t: Any, t_new: Any, state: Any, slope: Any, norm: Norm, wanted: Any
    ) -> tuple[Any, PullBack]:
        """The dense output of a step that has passed, and its reverse derivative."""

    def interpolate(self, dense: Any, t: Any, t_new: Any, time: Any) -> Any:
        return self.solver.interpolation_cls(t0=t, t1=t_new, **dense).evaluate(time)

    def with_slope(self, dense: Any, t: Any, t_new: Any, time: Any) -> tuple[Any, Any]:
        found: tuple[Any, Any] = jax.jvp(
            lambda time: self.interpolate(dense, t, t_new, time), (time,), (jnp.ones_like(time),)
        )
        return found

    def remainder(self, dense: Any, t: Any) -> Any:
        """How far the states can stray from the cubic through the ends: max |d⁴y/dθ⁴| / 384."""
        nodes = 0.5 + 0.5 * chebyshev.chebpts1(self.degree)
        to_fourth = chebyshev.chebder(
            np.linalg.inv(chebyshev.chebvander(2 * nodes - 1, self.degree - 1)), 3, 2
        )
        unit = jnp.ones_like(t)
        slopes = jax.vmap(lambda theta: self.with_slope(dense, 0 * unit, unit, theta)[1][0])(
            nodes.astype(t.dtype)
        )
        return abs((to_fourth.astype(t.dtype)[:, :, None] * slopes).sum(axis=1)).sum(axis=0) / 384


class Explicit(Method):
    def step(
        self, field: Field, t: Any, t_new: Any, y: Any, slope: Any, norm: Norm, wanted: Any
    ) -> Trial:
        term = diffrax.ODETerm(lambda t, y, _: field(t, y))
        # The solver's state: this is not its first step, and the last one ended with this slope.
        state = jnp.asarray(False), slope
        solver = self.solver(scan_kind="lax")
        y, error, dense, (_, slope), _ = solver.step(term, t, t_new, y, None, state, False)
        check = sum(weight * dense["k"][stage] for stage, weight in self.check.weights.items())
        return Trial(y, error, check, slope, dense, True, lambda vector: vector)

    def linearise(
        self, field: Field, t: Any, t_new: Any, state: Any, slope: Any, norm: Norm, wanted: Any
    ) -> tuple[Any, PullBack]:
        solver = self.solver(scan_kind="checkpointed")
        term = diffrax.ODETerm(lambda t, y, inputs: field.reversible(t, y, inputs))
        needs_dense = self.has_dense_output or field.problem.has_roots

        def step(y: Any, inputs: Any) -> tuple[Any, Any]:
            first = solver.init(term, t, t_new, y, inputs)
            y_new, _, dense, _, _ = solver.step(term, t, t_new, y, inputs, first, False)
            return y_new, dense if needs_dense else {"y0": y}

        (_, dense), pull_back = jax.vjp(step, state, field.no_gradient)
        return dense, pull_back
