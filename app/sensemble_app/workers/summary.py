"""Inside a worker: what a job's stored chunks come to."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sensemble_solvers.analyses import analysis_of, conclude
from sensemble_solvers.analyses.tally import Tally, total
from sensemble_solvers.array_labels import by_array, by_entry
from sensemble_solvers.formats.result_source import is_shared
from sensemble_solvers.lowering import Task
from sensemble_solvers.progress import Monitor
from sensemble_solvers.result import facts_of, from_facts

from ..faults import Fault
from ..store.arrays.array_file import DamagedFileError
from ..store.arrays.files import POOLED
from ..store.ids import derived_id
from .executor import Order


def summarise(order: Order, task: Task, monitor: Monitor) -> dict[str, Any]:
    """The facts and the layout of the whole result. Writes the kept arrays as tensors."""
    try:
        return _summarise(order, task, monitor)
    except DamagedFileError as error:
        raise Fault("lost", f"A part of the result is lost: {error}.") from None


def _summarise(order: Order, task: Task, monitor: Monitor) -> dict[str, Any]:
    files, job_id, size = order.files, order.job_id, task.members.size
    spans, tallies = sorted([*(order.earlier or ()), order.span]), []
    last = files.chunk(job_id, spans[-1])

    def read(names: Sequence[str] | None) -> Iterator[dict[str, Any]]:
        for chunk in files.chunks(job_id, spans):
            yield {name: chunk.read(name) for name in names or chunk.arrays}

    # Reading an array checks it, which is worth the time for chunks from before a restart.
    for _ in read(None) if order.was_resumed else ():
        pass
    result = from_facts({}, by_entry(last.facts), range(size))
    for facts in (chunk.facts for chunk in files.chunks(job_id, spans[:-1])):
        tallies.append(Tally(*facts["tally"]))
        result.warnings += [note for note in facts["warnings"] if note not in result.warnings]
        for group in ("timings", "transfers"):
            record = getattr(result, group)
            for name in record:
                setattr(record, name, record[name] + facts[group][name])
    if task.members.ids is not None and not analysis_of(task).is_pooled:
        result.labels = dataclasses.replace(result.labels, member=task.members.ids)
    conclude(task, result, total([*tallies, Tally(*last.facts["tally"])]), read, monitor)

    shared = {
        name: result[name] if name in result else last.read(name)
        for name in analysis_of(task).shared_names
    }
    if shared:
        files.write_chunk(job_id, POOLED, shared, {})
    if analysis_of(task).is_pooled:
        files.write_chunk(job_id, POOLED, dict(result.arrays), {})
        last = files.chunk(job_id, POOLED)
    layout = {
        name: (
            entry["shape"] if is_shared(name, entry["shape"]) else [size, *entry["shape"][1:]],
            entry["dtype"],
        )
        for name, entry in last.arrays.items()
    }
    kept = {name: derived_id(job_id, name) for name in task.job.keep or ()}
    for name, tensor_id in kept.items():
        pieces = (arrays[name] for arrays in ([shared] if name in shared else read([name])))
        files.write_tensor(tensor_id, layout[name][0], np.dtype(layout[name][1]), pieces)
    return {"facts": by_array(facts_of(result)), "layout": layout, "tensors": kept}
