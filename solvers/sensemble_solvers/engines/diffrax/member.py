"""One member's whole job as a pure JAX function."""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp

from ...problem import Problem
from ...status import Status
from ...symbolic.graph import ZERO
from .controller import Controller
from .expressions import Function, compute

CHECKPOINTS = 32
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class _Method(NamedTuple):
    solver: Any
    error_order: int
    has_dense_output: bool
    """As accurate as its steps. Otherwise steps end on the save times."""


_METHODS = {"tsit5": _Method(diffrax.Tsit5, 5, True), "dopri8": _Method(diffrax.Dopri8, 8, False)}


class Member(NamedTuple):
    inputs: Any
    end: Any
    saves: Any
    slots: Any
    data: Any
    """[time, column], in the result's order of times."""


class Shared(NamedTuple):
    direction: Any
    start: Any
    rtol: Any
    atol: Any
    max_steps: Any


class _Path(NamedTuple):
    saved: Any
    """[time, block, state], in sorted order."""
    reached: Any
    last: Any
    t_last: Any
    status: Any
    steps: Any


class MemberSolver:
    """Forward derivatives are extra states, so that they are under error control.

    The adjoint follows the steps of the solve. That solve carries one mixed derivative as a probe,
    which keeps the steps short enough for derivatives even where the state is at rest.
    """

    def __init__(self, problem: Problem, method: str, adjoint: bool) -> None:
        self._problem, self._method, self._adjoint = problem, _METHODS[method], adjoint
        self._initial, self._rates, self._outputs = (
            self._function(roots) for roots in (problem.initial, problem.rates, problem.outputs)
        )

    def _function(self, roots: Any) -> Function:
        return Function(roots, len(self._problem.rates), self._problem.wrt)

    def __call__(self, member: Member, shared: Shared) -> dict[str, Any]:
        def objective(inputs: Any) -> tuple[Any, _Path]:
            path = self._integrate(member._replace(inputs=inputs), shared)
            return self._objective(member._replace(inputs=inputs), shared, path)[0], path

        if self._adjoint:
            (loss, path), by_input = jax.value_and_grad(objective, has_aux=True)(member.inputs)
            gradient = by_input[jnp.array(self._problem.wrt)]
            found = {"loss": loss, "gradient": jnp.where(jnp.isnan(loss), jnp.nan, gradient)}
        elif self._problem.objective:
            path = self._integrate(member, shared)
            totals = self._objective(member, shared, path)
            found = {"loss": totals[0], "gradient": totals[1:]}
        else:
            path, found = self._integrate(member, shared), {}
        return self._report(member, shared, path, found)

    def _seeds(self, inputs: Any) -> Any:
        """[direction, wrt]."""
        count = len(self._problem.wrt)
        if not self._adjoint:
            return jnp.eye(count, dtype=inputs.dtype)
        # No simple ratio relates these weights, so the derivatives do not cancel in the probe.
        weights = 1 + jnp.arange(count, dtype=inputs.dtype) * _GOLDEN_RATIO % 1
        return (weights * self._magnitudes(inputs))[None]

    def _magnitudes(self, inputs: Any) -> Any:
        moving = jax.lax.stop_gradient(inputs)[jnp.array(self._problem.wrt, int)]
        return jnp.fmax(abs(moving), 1)

    def _blocks(self, function: Function, time: Any, y: Any, inputs: Any, data: Any = None) -> Any:
        """The value of `function`, then its derivative along each direction that `y` carries."""
        if not self._adjoint:
            return function.forward(time, y, inputs, self._seeds(inputs), data)
        fixed_y, fixed = jax.lax.stop_gradient((y, inputs))
        probe = function.forward(time, fixed_y, fixed, self._seeds(fixed), data)[1]
        return jnp.stack([function.reversible(time, y[0], inputs, data), probe])

    def _integrate(self, member: Member, shared: Shared) -> _Path:
        inputs, direction = member.inputs, shared.direction
        blocks = 2 if self._adjoint else 1 + len(self._problem.wrt)
        nothing = jnp.zeros((blocks, len(self._problem.rates)), inputs.dtype)
        y0 = self._blocks(self._initial, shared.start, nothing, inputs)
        valid = jnp.isfinite(inputs).all() & jnp.isfinite(y0[0]).all()
        end = jnp.where(valid, member.end, shared.start)
        saves = jnp.fmin(member.saves, end)

        # A derivative by a large input is small, so its absolute tolerance shrinks with it.
        sizes = jnp.ones(1, inputs.dtype) if self._adjoint else self._magnitudes(inputs)
        atol = jnp.concatenate([shared.atol[None], shared.atol / sizes[:, None]])
        stops = end[None] if self._method.has_dense_output else jnp.append(saves, end)

        def field(clock: Any, y: Any, inputs: Any) -> Any:
            # Diffrax may round a stage past the end, or flip the sign of an empty span.
            clock = jax.lax.stop_gradient(jnp.clip(clock, shared.start, end))
            return direction * self._blocks(self._rates, direction * clock, y, inputs)

        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            self._method.solver(),
            shared.start,
            end,
            None,
            y0,
            inputs,
            saveat=diffrax.SaveAt(
                subs=[diffrax.SubSaveAt(ts=saves), diffrax.SubSaveAt(t1=True)],
                controller_state=True,
            ),
            stepsize_controller=Controller(
                shared.rtol,
                jnp.maximum(atol, jnp.finfo(atol.dtype).tiny),
                shared.max_steps,
                stops,
                self._method.error_order,
            ),
            adjoint=(
                diffrax.RecursiveCheckpointAdjoint(CHECKPOINTS)
                if self._adjoint
                else diffrax.ForwardMode()
            ),
            max_steps=None,
            throw=False,
        )
        assert solution.ts is not None
        assert solution.ys is not None
        ending: Any = solution.controller_state
        t_last, last = jax.lax.stop_gradient(solution.ts[1][0]), solution.ys[1][0]
        saved = jnp.where((member.saves == t_last)[:, None, None], last, solution.ys[0])
        saved = jnp.where((member.saves == shared.start)[:, None, None], y0, saved)
        status = jnp.where(valid, ending.status, Status.INVALID_INPUT.value)
        return _Path(saved, valid & (member.saves <= t_last), last, t_last, status, ending.steps)

    def _objective(self, member: Member, shared: Shared, path: _Path) -> Any:
        """The loss, then its derivative along each direction."""
        objective, inputs = self._problem.objective, member.inputs
        assert objective
        term = self._function([objective.term])

        def share(clock: Any, y: Any, data: Any, reached: Any) -> Any:
            needed = compute([objective.needed], input=inputs, data=data)[0] != 0
            value = self._blocks(term, shared.direction * clock, y, inputs, data)[:, 0]
            return jnp.where(needed & ~jnp.isnan(clock), jnp.where(reached, value, jnp.nan), 0)

        shares = jax.vmap(share)(member.saves, path.saved, member.data[member.slots], path.reached)
        if objective.final is ZERO:
            return shares.sum(axis=0)
        time = shared.direction * path.t_last
        final = self._blocks(self._function([objective.final]), time, path.last, inputs)[:, 0]
        return shares.sum(axis=0) + jnp.where(path.status == Status.OK.value, final, jnp.nan)

    def _report(
        self, member: Member, shared: Shared, path: _Path, found: dict[str, Any]
    ) -> dict[str, Any]:
        inputs = member.inputs
        seeds = self._seeds(inputs)[: 0 if self._problem.objective else None]
        outputs = jax.vmap(
            lambda clock, y: self._outputs.forward(shared.direction * clock, y, inputs, seeds)
        )(member.saves, path.saved)
        reached = path.reached[:, None, None]
        checked = [jnp.where(reached, outputs, 0), *found.values()]
        finite = jnp.stack([jnp.isfinite(array).all() for array in checked]).all()
        flawed = (path.status == Status.OK.value) & ~finite

        outputs = outputs.at[member.slots].set(jnp.where(reached, outputs, jnp.nan))
        t_final = shared.direction * path.t_last
        y_final = self._outputs(t_final, path.last[0], inputs)
        return found | {
            "status": jnp.where(flawed, Status.NOT_FINITE.value, path.status).astype(jnp.int8),
            "steps": path.steps,
            "y": outputs[:, 0],
            "t_final": t_final,
            "y_final": jnp.where(path.status == Status.INVALID_INPUT.value, jnp.nan, y_final),
            **({"jacobian": outputs[:, 1:].transpose(0, 2, 1)} if len(seeds) else {}),
        }
