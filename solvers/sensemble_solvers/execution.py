"""A whole job in this process: spec -> problem -> route -> kernel -> analysis -> result."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import devices, reruns
from .analyses import analysis_of, conclude, lower, run_span
from .analyses.tally import Tally
from .engines import ENGINES
from .engines.failures import EngineError, describe_failure, is_engine_failure
from .errors import JobError, JobFailedError, format_bytes
from .lowering import Task
from .machine import available_memory
from .progress import Monitor, Progress
from .result import Result, Route
from .routing import Experience, Inventory, Plan, make_plan, named_route, observe, self_test
from .spec import Job

Solver = Callable[[Task, Route, Monitor], tuple[Result, Tally]]
Listener = Callable[[Progress], object]
_ALWAYS_FITS = 32_000_000
"""Below this, asking the system for its free memory would cost more than the job."""
EXPERIENCE, _INVENTORY = Experience(), Inventory()


def plan(job: Job) -> dict[str, Any]:
    task = lower(job)
    return make_plan(task, _INVENTORY, EXPERIENCE, is_thorough=True).document(task)


def execute(
    job: Job,
    listener: Listener | None = None,
    isolate: Solver | None = None,
    request: reruns.Request | None = None,
) -> Result:
    """`isolate` solves the task if its engine needs a process of its own.

    With the `request` that the job came from, `execute_again` may serve its later runs.
    """
    began = time.perf_counter()
    task = lower(job)
    if analysis_of(task).result_bytes > _ALWAYS_FITS and not task.operands.resident:
        require_room(task, available_memory(), "the free memory")
    monitor = Monitor(task.members.size, listener, job.solver.timeout)
    plan = make_plan(task, _INVENTORY, EXPERIENCE)
    result = _first_that_works(task, plan, monitor, isolate)
    if request and (place := plan.options[0].place) == (result.route.engine, result.route.device):
        reruns.remember(request, job, task, named_route(task, place, plan.reasons))
    result.transfers.device_to_host += task.operands.transfers.device_to_host
    result.arrays = {name: _beside_members(task, result, a) for name, a in result.items()}
    result.timings.total = time.perf_counter() - began
    return result


def execute_again(request: reruns.Request, listener: Listener | None) -> Result | None:
    """None if the job is not known, or its engine now fails. `execute` must then run it."""
    began = time.perf_counter()
    if not (known := reruns.recall(request)):
        return None
    task, route = known
    monitor = Monitor(task.members.size, listener, task.job.solver.timeout)
    try:
        result, _ = solve_whole(task, route, monitor)
    except EngineError as error:
        if error is monitor.interruption:
            raise
        reruns.forget(request)
        return None
    result.timings.total = time.perf_counter() - began
    return result


def solve_whole(task: Task, route: Route, monitor: Monitor) -> tuple[Result, Tally]:
    result, tally = run_span(task, route, slice(0, task.members.size), monitor)
    arrays = result.arrays
    conclude(task, result, tally, lambda _: iter([arrays]), monitor)
    return result, tally


def _first_that_works(task: Task, plan: Plan, monitor: Monitor, isolate: Solver | None) -> Result:
    options = plan.options if task.job.solver.engine == "auto" else plan.options[:1]
    reasons, failures = plan.reasons, []
    for place in (option.place for option in options):
        route = named_route(task, place, reasons)
        solve = isolate if isolate and ENGINES[place.engine].needs_own_process else solve_whole
        try:
            require_trust(task, route, isolate)
            result, tally = solve(task, route, monitor)
        except Exception as error:
            if error is monitor.interruption or not is_engine_failure(error):
                raise
            EXPERIENCE.forget(place)
            failures.append((error, f"{place} failed: {describe_failure(error)}"))
            reasons = fallback_reasons([line for _, line in failures])
        else:
            EXPERIENCE.learn(observe(task, route, tally, result.timings.solve))
            return result
    first = failures[0][0]
    if len(failures) == 1 and isinstance(first, JobFailedError):
        raise first
    cause = first.__cause__ if isinstance(first, EngineError) else first
    raise JobFailedError("\n".join(line for _, line in failures), "engine_error") from cause


def require_trust(task: Task, route: Route, isolate: Solver | None = None) -> None:
    """Before `auto` first uses a card, a self-test must pass there."""
    is_auto, run = task.job.solver.engine == "auto", partial(execute, isolate=isolate)
    if is_auto and (fault := self_test.distrust(route.engine, route.device, run)):
        raise JobFailedError(fault, "engine_error")


def fallback_reasons(failures: list[str]) -> list[str]:
    return ["the next choice, after a failure", *failures]


def _beside_members(task: Task, result: Result, array: Any) -> Any:
    """A job that neither named a device nor brought an array on one gets its result on the host."""
    route, library = result.route, task.members.library
    if not isinstance(array, np.ndarray) or task.operands.resident:
        space = ENGINES[route.engine].space(route.device, result.transfers)
        if task.operands.resident:
            return space.hand_over(array, library)
        if task.job.solver.device != "auto" and space.keeps_results:
            # Host parameters of one library do not make the result on a device that library's.
            return space.hand_over(array, None)
        array = space.read(array)
    return devices.as_library(array, library)


def require_room(task: Task, room: int, place: str) -> None:
    """Refuse a result of more than `room` bytes, the size of `place`."""
    analysis = analysis_of(task)
    if analysis.result_bytes > room:
        raise JobError(
            "ensemble" if analysis.member_bytes <= room and not analysis.is_pooled else "time.save",
            f"the result would take {format_bytes(analysis.result_bytes)}"
            f" ({task.members.size:,} members, {task.schedule.count:,} save times), and {place} is"
            f" {format_bytes(room)}. Use fewer members, save times, outputs or wrt, or ask for a"
            " gradient.",
        )
