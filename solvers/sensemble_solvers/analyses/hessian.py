"""`hessian`: the second derivatives of a loss, or their product with a direction."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from .. import devices
from ..engines import ENGINES
from ..errors import JobError
from ..lowering import Task
from ..lowering.arrays import require_shape
from ..lowering.second_order import with_second_derivatives
from ..progress import Monitor
from ..result import Result
from ..spaces import HostSpace
from ..spec import Job
from ..status import FIRST_FAILURE
from ..symbolic.graph import ZERO
from .protocol import Analysis, Arrays, Shapes, Spans, with_kernel
from .selection import entries_of, select, starts_of
from .solving import solve
from .tally import Tally, tally

_FEW_MEMBERS, _MOST_BYTES = 64, 200_000_000
"""With so few, the directions are solved side by side, to fill the lanes."""
_MOST_CHECKED, _LOOSER, _MOST_CHANGE = 2000, 10, 0.01
MAGNIFIED = (
    "Some second derivatives change by over 1% at a tolerance ten times as loose, so they may be"
    " wrong. Fast rates magnify their error at a jump or an end that moves. Tighten solver.rtol and"
    " solver.atol, or take differences of gradients."
)


class Hessian(Analysis):
    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        analysis = job.analysis
        if not job.petab and (analysis.loss is None) == (analysis.cotangent is None):
            raise JobError("analysis.loss", "kind hessian needs a loss or a cotangent. Give one.")
        return with_kernel(job, "gradient" if analysis.cotangent is None else "vjp")

    @classmethod
    def transformed(cls, task: Task) -> Task:
        task = with_second_derivatives(task)
        if (given := task.given.analysis.direction) is None:
            return task
        direction, wrt = task.operands.resolve(given, "analysis.direction"), len(task.problem.wrt)
        by_member = {"member": task.members.size, "wrt": wrt}
        require_shape(direction, "analysis.direction", {"wrt": wrt}, by_member)
        return task.along(direction)

    def own_shapes(self) -> Shapes:
        task, count = self.task, len(self.task.problem.wrt)
        shapes = {
            name: s for name, s in task.solved_shapes.items() if name not in ("loss", "gradient")
        }
        if task.direction is not None:
            return shapes | {"slope": (), "hessian_product": (count,)}
        shapes |= {"loss": ()} if task.given.analysis.cotangent is None else {}
        return shapes | {"gradient": (count,), "hessian": (count, count)}

    @property
    def rounds(self) -> int:
        return 1 if self.task.direction is not None else 1 + len(self.task.problem.wrt)

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        if self.task.direction is None:
            arrays, found = with_hessian(self.task, span, monitor, result)
        else:
            arrays, found = solve(self.task, span, monitor, result)
            arrays |= {"slope": arrays["loss"], "hessian_product": arrays["gradient"]}
        if MAGNIFIED not in result.warnings and _is_magnified(
            self.task, span, arrays, monitor, result
        ):
            result.warnings.append(MAGNIFIED)
        return {name: arrays[name] for name in self.array_names}, found

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        is_stiff = tally.stiff or result.route.method in ENGINES[result.route.engine].stiff_methods
        jumps = self.task.problem.jumps
        if not (is_stiff and jumps and jumps.delays):
            return []
        return [
            "The model is stiff, and has a jump whose time depends on its states. Across that,"
            " second derivatives can be less accurate than the tolerance. Set solver.verify."
        ]


def _is_magnified(
    task: Task, span: slice, arrays: Arrays, monitor: Monitor, result: Result
) -> bool:
    """By the time of a jump, terms in a fast rate's square cancel, but their errors do not.

    So some members, half of them those with the most steps, give one product again, more loosely.
    """
    jumps = task.problem.jumps
    if not (task.equations.end or (jumps and jumps.moment is not ZERO)):
        return False
    status, steps = (
        devices.to_host(arrays[name], result.route.device, result.transfers)
        for name in ("status", "steps")
    )
    if not (rows := np.flatnonzero(status < FIRST_FAILURE)).size:
        return False
    half = _MOST_CHECKED // 2
    rows = np.union1d(rows[np.argsort(steps[rows])[-half:]], rows[:: -(-len(rows) // half)])
    sample = select(task, span.start + rows, result.transfers)
    sizes = np.where(values := starts_of(sample), np.abs(values), 1)

    def given(name: str) -> Any:
        return entries_of(arrays[name], (rows,), result.transfers)

    if task.direction is None:
        sample = sample.along(sizes * np.cos(np.arange(sizes.shape[1])))
        terms = given("hessian") * sample.direction[:, None]
    else:
        terms = given("hessian_product")[:, :, None]
    loose = replace(sample, rtol=_LOOSER * task.rtol, atol=[_LOOSER * x for x in task.atol])
    waiting = monitor.counting(lambda _: span.stop)
    again, _ = solve(loose, slice(0, len(rows)), waiting, replace(result, warnings=[]))
    product, slope = (
        devices.to_host(again[name], result.route.device, result.transfers)
        for name in ("gradient", "loss")
    )
    with np.errstate(all="ignore"):
        change = (sizes * np.abs(product - terms.sum(axis=2))).max(axis=1)
        scale = np.maximum((sizes * np.abs(terms).sum(axis=2)).max(axis=1), np.abs(slope))
        return bool((change > _MOST_CHANGE * scale + min(task.atol, default=0)).any())


def with_hessian(task: Task, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
    """What `solve` gives for a task with second derivatives, and `hessian` [member, wrt, wrt]."""
    route, size, count = result.route, span.stop - span.start, len(task.problem.wrt)
    space = ENGINES[route.engine].space(route.device, result.transfers)
    space = space if task.layout.is_plain else HostSpace(route.device, result.transfers)

    def counting(turn: int) -> Monitor:
        return monitor.counting(
            lambda at: (
                span.start
                + min(turn * size + at - span.start, size * (count + 1) - 1) // (count + 1)
            )
        )

    arrays, found = solve(task, span, counting(0), result)
    numbers = size * count * (task.solved_numbers + len(task.members.names) + count)
    if devices.is_host(route.device) and size < _FEW_MEMBERS and 8 * numbers < _MOST_BYTES:
        copies = select(task, np.tile(np.arange(span.start, span.stop), count), result.transfers)
        copies = copies.along(np.eye(count).repeat(size, 0))
        waiting = monitor.counting(lambda at: span.start + (size + at - 1) // (count + 1))
        own, _ = solve(copies, slice(0, size * count), waiting, result)
        rows = zip(
            *(np.split(own[name], count) for name in ("status", "method", "gradient")), strict=True
        )
        parts = list(rows)
    else:
        parts = []
        for turn in range(count):
            own, _ = solve(task.along(np.eye(1, count, turn)[0]), span, counting(turn + 1), result)
            parts.append((own["status"], own["method"], own["gradient"]))
    flat = [array for part in parts for array in part]
    joined = space.apply(_joined, arrays["status"], arrays["method"], *flat)
    arrays |= zip(("status", "method", "hessian"), joined, strict=True)
    monitor.report("solving", span.stop)
    whole = tally(space, arrays, arrays["method"]).from_member(span.start)
    return arrays, whole._replace(empty_losses=found.empty_losses)


def _joined(xp: Any, status: Any, method: Any, *rows: Any) -> tuple[Any, Any, Any]:
    """`rows` has the status, the method and the product, for each direction in turn."""
    status = functools.reduce(xp.maximum, rows[::3], status)
    method = functools.reduce(xp.maximum, rows[1::3], method)
    hessian = xp.stack(rows[2::3], axis=1)
    hessian = 0.5 * (hessian + hessian.swapaxes(1, 2))
    return status, method, xp.where((status < FIRST_FAILURE.value)[:, None, None], hessian, xp.nan)
