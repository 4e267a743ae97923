"""A step of Diffrax's Kvaerno5, an implicit method whose last stage is the new solution.

The Newton iteration is ours. It factorises the model's own Jacobian once a step, for the states and
all their derivatives, where Diffrax's would form the Jacobian of them all together.
"""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve

from ...symbolic.derivatives import is_steep
from ...symbolic.graph import ZERO, walk
from ..control.error_estimates import NullRule
from .field import Field
from .loops import choose, while_any
from .methods import Method, Norm, PullBack, Trial

_TABLEAU = diffrax.Kvaerno5.tableau
_STAGES, _GAMMA = _TABLEAU.num_stages, float(_TABLEAU.b_sol[-1])
CUBIC_TERM = NullRule({}, order=3, factor=6 * 7**-3)
"""The second estimate is the highest term of dense output, less its stiff modes."""
_MOST_ITERATIONS = 10
_NEWTON_TOLERANCE = 0.01


class _Stage(NamedTuple):
    index: Any
    node: Any
    weights: Any
    guess: Any


def _later_stages(dtype: Any) -> _Stage:
    def padded(rows: Any) -> Any:
        return np.array([np.pad(row, (0, _STAGES - len(row))) for row in rows], dtype)

    index, nodes = np.arange(1, _STAGES, dtype=np.int32), _TABLEAU.c.astype(dtype)
    return _Stage(index, nodes, padded(_TABLEAU.a_lower), padded(_TABLEAU.a_predictor))


def _combine(weights: Any, k: Any) -> Any:
    return (weights[:, None, None] * k).sum(axis=0)


class Kvaerno(Method):
    def step(
        self, field: Field, t: Any, t_new: Any, y: Any, slope: Any, norm: Norm, wanted: Any
    ) -> Trial:
        return self._stages(field, t, t_new, y, slope, norm, wanted)[0]

    def _stages(
        self, field: Field, t: Any, t_new: Any, y: Any, slope: Any, norm: Norm, wanted: Any
    ) -> tuple[Trial, Any]:
        """With the points of the stages after the first."""
        h = t_new - t
        factors = _factorise(field, t, y[0], h)
        # Pivoting must not leave rounding in a state that only jumps, such as a counter.
        rates = field.problem.rates
        moves = np.repeat([rate is not ZERO for rate in rates], [rate.size for rate in rates])

        def damp(vector: Any) -> Any:
            return jnp.where(moves, lu_solve(factors, vector.T).T, 0)

        def solve_stage(carry: tuple[Any, Any], stage: _Stage) -> tuple[Any, Any]:
            k, is_sound = carry
            base, time = y + h * _combine(stage.weights, k), t + stage.node * h

            def iterate(now: tuple[Any, Any, Any], going: Any) -> Any:
                own, last_size, turns = now
                point = base + _GAMMA * h * own
                change = damp(field(time, point) - own)
                size = norm(_GAMMA * h * change, jnp.maximum(abs(y), abs(point)))
                # The derivatives settle one turn after the states.
                diverges = (turns > 1) & (size > last_size) | jnp.isinf(size)
                turns = jnp.where(diverges, _MOST_ITERATIONS, turns + 1)
                return choose(going, (own + change, size, turns), now)

            own, size, _ = while_any(
                lambda now: is_sound & (now[1] > enough) & (now[2] < _MOST_ITERATIONS),
                iterate,
                (_combine(stage.guess, k), jnp.full_like(h, jnp.inf), jnp.int32(0)),
            )
            is_sound &= size <= enough
            return (k.at[stage.index].set(own), is_sound), base + _GAMMA * h * own

        rounding = norm(16 * np.finfo(y.dtype).eps * abs(y), abs(y))
        enough = jnp.clip(rounding, _NEWTON_TOLERANCE**2, 0.25)
        k = jnp.zeros((_STAGES, *y.shape), y.dtype).at[0].set(slope)
        (k, is_sound), points = jax.lax.scan(solve_stage, (k, wanted), _later_stages(y.dtype))
        dense = {"y0": y, "y1": points[-1], "k0": h * slope, "k1": h * k[-1]}
        error = h * _combine(_TABLEAU.b_error.astype(y.dtype), k)
        check = damp(dense["k0"] + dense["k1"] - 2 * (points[-1] - y))
        return Trial(points[-1], error, check, k[-1], dense, is_sound, damp), points

    def interpolate(self, dense: Any, t: Any, t_new: Any, time: Any) -> Any:
        """The cubic through the ends and their slopes, in a form that keeps a constant exact."""
        theta, change = (time - t) / (t_new - t), dense["y1"] - dense["y0"]
        bend = dense["k0"] - change
        curve = bend + theta * (change - bend - dense["k1"])
        return dense["y0"] + theta * (change + (1 - theta) * curve)

    def linearise(
        self, field: Field, t: Any, t_new: Any, state: Any, slope: Any, norm: Norm, wanted: Any
    ) -> tuple[Any, PullBack]:
        trial, points = self._stages(field, t, t_new, state[None], slope[None], norm, wanted)
        h, may_overflow = t_new - t, is_steep(walk(field.problem.rates))

        def pull(time: Any, point: Any, weights: Any) -> tuple[Any, Any]:
            by_point, by_inputs = field.pull(time, point, weights)
            if may_overflow:  # The probes were finite, so such a state does not move.
                by_point = jnp.where(jnp.isfinite(by_point), by_point, 0)
            return by_point, by_inputs

        def pull_stage(carry: Any, given: tuple[_Stage, Any]) -> tuple[Any, None]:
            """By the implicit function theorem, with the Jacobian at the stage itself."""
            (by_k, by_state, by_inputs), (stage, point) = carry, given
            time = t + stage.node * h
            weights = lu_solve(_factorise(field, time, point, h), by_k[stage.index], trans=1)
            by_base, more = pull(time, point, weights)
            by_k += h * stage.weights[:, None] * by_base
            return (by_k, by_state + by_base, by_inputs + more), None

        def pull_back(cotangents: tuple[Any, Any]) -> tuple[Any, Any]:
            by_end, by_dense = cotangents
            by_end += by_dense["y1"]
            by_k = h * _TABLEAU.b_sol.astype(state.dtype)[:, None] * by_end
            by_k = by_k.at[0].add(h * by_dense["k0"]).at[-1].add(h * by_dense["k1"])
            first = by_k, by_end + by_dense["y0"], field.no_gradient
            given = _later_stages(state.dtype), points[:, 0]
            by_k, by_state, by_inputs = jax.lax.scan(pull_stage, first, given, reverse=True)[0]
            by_start, more = pull(t, state, by_k[0])
            return by_state + by_start, by_inputs + more

        return jax.tree.map(lambda part: part[0], trial.dense), pull_back


def _factorise(field: Field, t: Any, state: Any, h: Any) -> Any:
    return lu_factor(jnp.eye(len(state), dtype=state.dtype) - _GAMMA * h * field.jacobian(t, state))
