"""`solver.verify`: the error that a job achieved, against a second solve of some of its members.

A member's result depends on no other, so solving it again on the job's route repeats its result.
"""

from dataclasses import replace

import numpy as np

from ... import devices, limits
from ...engines import ENGINES
from ...lowering import Task
from ...lowering.tolerances import LEAST_RTOL
from ...progress import Monitor
from ...result import Result, Route, Verification
from ...status import FIRST_FAILURE
from ..protocol import Spans
from ..registry import analysis_of
from ..selection import select, table_of, with_table
from .findings import Findings
from .repeats import Arrays, Repeats
from .sample import choose_members

_TIGHTER = 1e-3
_MORE_STEPS = 30
_FEWEST_STEPS = 1000
_SHORTER = 4


def verify(task: Task, route: Route, result: Result, spans: Spans, monitor: Monitor) -> list[str]:
    """Sets `result.verification`, and gives the warnings."""
    waiting = monitor.counting(lambda _: task.members.size - 1)
    repeats, findings = Repeats(analysis_of(task), route, result, spans, waiting), Findings(task)
    used = []
    for rows, members, got in repeats.blocks(choose_members(repeats)):
        want = {n: np.empty_like(a, float if a.dtype.kind == "f" else None) for n, a in got.items()}
        methods, longest = np.array(result.labels.method)[got["method"]], _longest_step(task, got)
        for method in dict.fromkeys(methods.tolist()):
            own = np.flatnonzero(methods == method)
            second = select(members, own, result.transfers)
            second, other = _second_opinion(second, route, method, longest)
            for name, array in repeats.solve(second, other).items():
                want[name][own] = array
            used += [other.method] * (other.method not in used)
        findings.add(rows, got, want)
    monitor.report("solving", task.members.size)
    result.verification = found = Verification(
        members=findings.compared,
        engine=other.engine,
        method=", ".join(used),
        rtol=second.rtol,
        asked=task.rtol,
        states=findings.errors.get("states"),
        derivatives=findings.errors.get("derivatives"),
        worst_member=findings.worst_member,
        inaccurate=findings.inaccurate,
    )
    return findings.warnings(found, task.output_labels)


def _longest_step(task: Task, got: Arrays) -> float | None:
    """No tolerance shows a pulse or a pair of roots that a step passes over. Short steps do."""
    solver, schedule = task.job.solver, task.schedule
    assert solver.verify
    if solver.verify.max_step:
        return solver.verify.max_step
    is_solved = got["status"] < FIRST_FAILURE
    if not is_solved.any():
        return solver.max_step
    ends = got["t_final"][is_solved] if "t_final" in got else schedule.save
    span = float(np.nanmax(np.abs(ends - schedule.start)))
    steps = max(_FEWEST_STEPS, _SHORTER * float(np.median(got["steps"][is_solved])))
    return min(span / steps, solver.max_step or np.inf) if span else solver.max_step


def _second_opinion(
    task: Task, route: Route, method: str, longest: float | None
) -> tuple[Task, Route]:
    asked = task.job.solver.verify
    assert asked
    engine, is_stiff = ENGINES[asked.engine], method in ENGINES[route.engine].stiff_methods
    alike = [own for own in engine.second_opinions if (own in engine.stiff_methods) == is_stiff]
    others = [own for own in alike if (asked.engine, own) != (route.engine, method)]
    chosen = asked.method or (others or alike)[0]
    rtol = max(asked.rtol or task.rtol * _TIGHTER, LEAST_RTOL)
    steps = min(_MORE_STEPS * task.job.solver.max_steps + _FEWEST_STEPS, limits.STEPS)
    atol = [each * rtol / task.rtol for each in task.atol]
    second = with_table(task, task.members.names, table_of(task).astype(float))
    second = second.with_solver(method=chosen, max_steps=steps, max_step=longest)
    second = replace(second, dtype="float64", rtol=rtol, atol=atol)
    return second, engine.route(second, devices.HOST)
