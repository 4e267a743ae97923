"""Inside a worker: running one order."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sensemble_solvers import __version__, devices
from sensemble_solvers.analyses.memberwise import conclude, solve_span
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.memo import Memo
from sensemble_solvers.errors import JobError, JobFailedError
from sensemble_solvers.formats.job_file import parse_json
from sensemble_solvers.formats.results import is_shared
from sensemble_solvers.lowering import Task, lower
from sensemble_solvers.progress import Monitor, Progress
from sensemble_solvers.result import Route, facts_of
from sensemble_solvers.routing import choose_route
from sensemble_solvers.spec import Job

from ..faults import Fault, disk_full, is_disk_full
from ..logs import log
from ..store.ids import derived_id
from .executor import Dropped, Event, Failed, Finished, Order, Outdated, Progressed

_QUIET_SECONDS = 0.01
"""An order that ends this soon spends no time on reporting progress."""
_MOST_TASKS = 8
_tasks: dict[str, Task] = {}
"""Of jobs between two chunks only, since a task holds its samples and its tensors' files."""
_resident: Memo[Any] = Memo(capacity=8)


class AbortedError(Exception):
    """Raised by the function that takes an order's progress, to stop the order."""


def run_order(order: Order, report: Callable[[Progressed], None]) -> Event:
    try:
        return _run(order, report)
    except AbortedError:
        return Dropped(order.ticket)
    except (Fault, JobFailedError) as error:
        return Failed(order.ticket, error.code, str(error))
    except JobError as error:
        return Failed(order.ticket, "invalid_job", str(error))
    except MemoryError:
        return Failed(order.ticket, "out_of_memory", "The worker ran out of memory. Split the job.")
    except Exception as error:
        if is_disk_full(error):
            return Failed(order.ticket, "disk_full", str(disk_full()))
        log("chunk failed", logging.ERROR, trace=True, job=order.job_id)
        message = f"The engine raised {type(error).__name__}. The server's log has the details."
        return Failed(order.ticket, "internal_error", message)


def _run(order: Order, report: Callable[[Progressed], None]) -> Event:
    engine = ENGINES[order.place.engine]
    build = f"sensemble {__version__}; {engine.build()}"
    if order.build not in (None, build):
        return Outdated(order.ticket)
    task = _take_task(order)
    route = Route.from_json(order.route) if order.route else choose_route(task, engine)

    def listen(now: Progress) -> None:
        if not engine.reports_regularly or time.perf_counter() - began > _QUIET_SECONDS:
            report(Progressed(order.ticket, now.phase, now.done, dict(route), build))

    began = time.perf_counter()
    placing = devices.Transfers()
    task = _with_resident_table(task, order, placing)
    result, status = solve_span(task, route, slice(*order.span), Monitor(task.members.size, listen))
    result.arrays = {**result, "status": status}
    result.transfers.host_to_device += placing.host_to_device
    arrays = {n: devices.to_host(a, route.device, result.transfers) for n, a in result.items()}
    order.files.write_chunk(order.job_id, order.span, arrays, facts_of(result))
    seconds = time.perf_counter() - began - result.timings.compile
    if order.earlier is None:
        _keep_task(order.job_id, task)
        return Finished(order.ticket, seconds, dict(route), build, None)
    try:
        return Finished(order.ticket, seconds, dict(route), build, _summarise(order, task))
    except Fault:
        if not order.earlier:
            raise
        return Outdated(order.ticket)  # A chunk was damaged while the job ran.


def _take_task(order: Order) -> Task:
    if task := _tasks.pop(order.job_id, None):
        return task
    job = Job.model_validate(parse_json(order.spec, "job"))
    return lower(job, order.files.read_tensor).on_device(order.place.device)


def _keep_task(job_id: str, task: Task) -> None:
    _tasks[job_id] = task
    for oldest in list(_tasks)[:-_MOST_TASKS]:
        _tasks.pop(oldest, None)


def _with_resident_table(task: Task, order: Order, transfers: devices.Transfers) -> Task:
    """A parameter tensor goes to the device once, and stays for later chunks and jobs."""
    tensor_id = task.job.ensemble and task.job.ensemble.tensor
    if not isinstance(tensor_id, str) or devices.is_host(order.place.device):
        return task

    def place() -> Any:
        table = np.ascontiguousarray(order.files.read_tensor(tensor_id, verify=False), task.dtype)
        return ENGINES[order.place.engine].hold(table, order.place.device, transfers)

    return replace(task, resident_table=_resident.get((tensor_id, task.dtype), place))


def _summarise(order: Order, task: Task) -> dict[str, Any]:
    """The facts and the layout of the whole result. Writes the kept arrays as tensors."""
    files, job_id, size = order.files, order.job_id, task.members.size
    spans = [*(order.earlier or ()), order.span]

    def pieces(name: str) -> Any:
        return (block[name] for block in files.blocks(job_id, spans, range(size), [name]))

    # Reading an array checks it, which is worth the time for chunks from before a restart.
    names = task.array_names if order.was_resumed else ["status", "method"]
    blocks = files.blocks(job_id, spans, range(size), names)
    status, method = np.hstack([np.array([block["status"], block["method"]]) for block in blocks])
    last = files.chunk(job_id, order.span)
    route, warnings = conclude(task, Route.from_json(last.facts["route"]), status, method)
    facts: dict[str, Any] = last.facts | {"route": dict(route), "warnings": warnings}
    for span in spans[:-1]:
        earlier = files.chunk(job_id, span).facts
        for group in ("timings", "transfers"):
            facts[group] = {
                name: value + earlier[group][name] for name, value in facts[group].items()
            }
    layout = {
        name: (
            entry["shape"] if is_shared(name, entry["shape"]) else [size, *entry["shape"][1:]],
            entry["dtype"],
        )
        for name, entry in last.arrays.items()
    }
    kept = {name: derived_id(job_id, name) for name in task.job.keep or ()}
    for name, tensor_id in kept.items():
        files.write_tensor(tensor_id, layout[name][0], np.dtype(layout[name][1]), pieces(name))
    return {"facts": facts, "layout": layout, "tensors": kept}
