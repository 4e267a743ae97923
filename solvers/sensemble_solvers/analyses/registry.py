"""Each kind of analysis, by name. Its module is loaded only for a job that has it."""

import functools
import pkgutil

from ..errors import JobError, suggest
from ..lowering import Task, TensorSource, lower_plain
from ..spec import Job
from .protocol import Analysis

_KINDS = {
    "solve": "memberwise:Memberwise",
    "jacobian": "memberwise:Memberwise",
    "gradient": "memberwise:Memberwise",
    "vjp": "memberwise:Vjp",
    "hessian": "hessian:Hessian",
    "local": "local:Local",
    "fit": "fit:Fit",
    "bands": "pooled.bands:Bands",
    "sobol": "pooled.sensitivity:Sobol",
    "morris": "pooled.sensitivity:Morris",
    "dgsm": "pooled.sensitivity:Dgsm",
}


@functools.cache
def _kind(name: str) -> type[Analysis]:
    found: type[Analysis] = pkgutil.resolve_name(f"{__package__}.{_KINDS[name]}")
    return found


def analysis_of(task: Task) -> Analysis:
    return _kind(task.kind)(task)


def lower(job: Job, tensors: TensorSource | None = None) -> Task:
    """Make every check of a job that needs no engine."""
    kind = _kind(job.analysis.kind)
    analysis = kind(kind.transformed(lower_plain(job, tensors, kind.plain_job, kind.minimises)))
    analysis.check()
    for name in job.keep or ():
        if name not in analysis.shapes:
            remedy = suggest(name, analysis.shapes)
            raise JobError("keep", f"the result has no array {name!r} that can be kept. {remedy}")
    return analysis.task
