"""Inside a worker: running one order."""

import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from sensemble_solvers import __version__, devices
from sensemble_solvers.analyses import analysis_of, lower, run_span
from sensemble_solvers.array_labels import by_array
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.failures import is_engine_failure
from sensemble_solvers.errors import JobError, JobFailedError
from sensemble_solvers.execution import require_trust
from sensemble_solvers.formats.job_file import parse_json
from sensemble_solvers.lowering import Task
from sensemble_solvers.progress import Monitor, Progress
from sensemble_solvers.result import Route, facts_of
from sensemble_solvers.routing import named_route, observe
from sensemble_solvers.spec import Job

from ..faults import Fault, disk_full, is_disk_full
from ..logs import log
from ..store.arrays.files import Span
from .compiling import compiling_for
from .executor import Dropped, Event, Failed, Finished, Order, Outdated, Progressed
from .holdings import Holdings
from .summary import summarise

_QUIET_SECONDS = 0.01
"""An order that ends this soon spends no time on reporting progress."""
_MOST_TASKS = 8
_Kept = dict[Span, dict[str, Any]]
"""The arrays to keep, of each chunk so far, on the device."""
_between_chunks: dict[str, tuple[Task, _Kept]] = {}
"""Of those jobs only, since a task holds its samples and its tensors' files."""
_holdings = Holdings()


class AbortedError(Exception):
    """Raised by the function that takes an order's progress, to stop the order."""


def run_order(order: Order, report: Callable[[Progressed], None]) -> Event:
    try:
        with compiling_for(order.owner):
            return _run(order, report)
    except AbortedError:
        return Dropped(order.ticket)
    except (Fault, JobFailedError) as error:
        return Failed(order.ticket, error.code, str(error), may_pass=error.code == "unavailable")
    except JobError as error:
        return Failed(order.ticket, "invalid_job", str(error))
    except MemoryError:
        return Failed(order.ticket, "out_of_memory", "The worker ran out of memory. Split the job.")
    except Exception as error:
        if is_disk_full(error):
            return Failed(order.ticket, "disk_full", str(disk_full()))
        if isinstance(error, FileNotFoundError):
            # A cancel removes the job's folder at any moment, and then nobody reads this.
            message = "The job's folder was removed while it ran."
            return Failed(order.ticket, "unavailable", message, may_pass=True)
        log("chunk failed", logging.ERROR, trace=True, job=order.job_id)
        message = f"The worker raised {type(error).__name__}. The server's log has the details."
        return Failed(order.ticket, "internal_error", message)


def _run(order: Order, report: Callable[[Progressed], None]) -> Event:
    engine = ENGINES[order.place.engine]
    build = f"sensemble {__version__}; {engine.build()}"
    if order.build not in (None, build):
        return Outdated(order.ticket, is_unlike=True)
    task, kept = _take_progress(order)
    route = Route.from_json(order.route or named_route(task, order.place, order.reasons))

    def listen(now: Progress) -> None:
        if not engine.reports_regularly or time.perf_counter() - began > _QUIET_SECONDS:
            report(Progressed(order.ticket, now.phase, now.done, dict(route), build))

    began, placing = time.perf_counter(), devices.Transfers()
    monitor = Monitor(task.members.size, listen)
    try:
        require_trust(task, route)
        # A fit reads its starts and its data on the host.
        on_device = task if analysis_of(task).minimises else _holdings.into(task, order, placing)
        result, found = run_span(on_device, route, slice(*order.span), monitor)
    except Exception as error:
        if isinstance(error, AbortedError) or not is_engine_failure(error):
            raise
        return _engine_failure(order, error)
    result.transfers.host_to_device += placing.host_to_device
    arrays = {n: devices.to_host(a, route.device, result.transfers) for n, a in result.items()}
    facts = by_array(facts_of(result)) | {"tally": found}
    order.files.write_chunk(order.job_id, order.span, arrays, facts)
    seconds = time.perf_counter() - began - result.timings.compile
    if task.job.keep and not devices.is_host(route.device):
        kept[order.span] = {name: result[name] for name in task.job.keep}
    summary = None
    if order.earlier is None:
        _leave_progress(order.job_id, task, kept)
    else:
        try:
            summary = summarise(order, task, monitor)
        except Fault as fault:
            if fault.code != "lost" or not order.earlier:
                raise
            return Outdated(order.ticket)  # A chunk was damaged while the job ran.
        sums = analysis_of(task).shared_names if order.earlier else ()
        _hold_kept(order, kept, {n: x for n, x in summary["tensors"].items() if n not in sums})
    seen = observe(task, route, found, result.timings.solve)
    return Finished(order.ticket, seconds, dict(route), build, summary, seen, _holdings.ids())


def _engine_failure(order: Order, error: Exception) -> Failed:
    if isinstance(error, JobFailedError):
        return Failed(order.ticket, error.code, str(error), is_engines_fault=True)
    log("engine failed", logging.ERROR, trace=True, job=order.job_id)
    message = (
        f"The engine raised {type(error.__cause__).__name__}. The server's log has the details."
    )
    return Failed(order.ticket, "engine_error", message, is_engines_fault=True)


def _take_progress(order: Order) -> tuple[Task, _Kept]:
    if progress := _between_chunks.pop(order.job_id, None):
        return progress
    return lower(Job.model_validate(parse_json(order.spec, "job")), order.files.read_tensor), {}


def _leave_progress(job_id: str, task: Task, kept: _Kept) -> None:
    _between_chunks[job_id] = task, kept
    for oldest in list(_between_chunks)[:-_MOST_TASKS]:
        _between_chunks.pop(oldest, None)


def _hold_kept(order: Order, kept: _Kept, tensors: dict[str, str]) -> None:
    """Unless another worker solved a part. The next job then reads the stored copy."""
    spans = [*(order.earlier or ()), order.span]
    if all(span in kept for span in spans):
        for name, tensor_id in tensors.items():
            parts = [kept[span][name] for span in spans]
            if not isinstance(parts[0], np.ndarray):
                _holdings.add(tensor_id, ENGINES[order.place.engine].join(parts))
