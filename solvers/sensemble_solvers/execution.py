"""A whole job in this process: spec -> problem -> route -> kernel -> analysis -> result."""

import time
from collections.abc import Callable

from . import devices
from .analyses.memberwise import conclude, solve_span
from .engines.contract import Engine
from .errors import JobError, format_bytes
from .lowering import Task, lower
from .machine import available_memory
from .progress import Monitor, Progress
from .result import Result
from .routing import choose_engine, choose_route
from .spec import Job

_ALWAYS_FITS = 32_000_000
"""Below this, asking the system for its free memory would cost more than the job."""


def execute(
    job: Job,
    listener: Callable[[Progress], object] | None = None,
    isolate: Callable[[Engine, Job, Monitor], Result] | None = None,
) -> Result:
    """`isolate` runs the job if its engine needs a process of its own."""
    began = time.perf_counter()
    task = lower(job)
    if task.result_bytes > _ALWAYS_FITS:
        require_room(task, available_memory(), "the free memory")
    monitor = Monitor(task.members.size, listener, job.solver.timeout)
    if isolate and (engine := choose_engine(task)[0]).needs_own_process:
        result = isolate(engine, job, monitor)
    else:
        result, status = solve_span(task, choose_route(task), slice(0, task.members.size), monitor)
        result.route, result.warnings = conclude(task, result.route, status, result["method"])
    if library := task.members.library:
        result.arrays = {name: devices.as_library(a, library) for name, a in result.items()}
    result.timings.total = time.perf_counter() - began
    return result


def require_room(task: Task, room: int, place: str) -> None:
    """Refuse a result of more than `room` bytes, the size of `place`."""
    if task.result_bytes > room:
        raise JobError(
            "ensemble" if task.member_bytes <= room else "time.save",
            f"the result would take {format_bytes(task.result_bytes)} ({task.members.size:,}"
            f" members, {task.schedule.count:,} save times), and {place} is {format_bytes(room)}."
            " Use fewer members, save times, outputs or wrt, or ask for a gradient.",
        )
