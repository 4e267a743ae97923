"""Each kind of analysis, by name. Its module is loaded only for a job that has it."""

import functools
import pkgutil

from ..errors import JobError, suggest
from ..lowering import Task, TensorSource, lower_plain
from ..lowering.simulation import repeats_study, replicates_of
from ..result_data import SCALARS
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
    "shared fit": "fit.shared:SharedFit",
    "profile": "profile:Profile",
    "population_fit": "population.fit:PopulationFit",
    "measurements": "simulation.measurements:Measurements",
    "vpc": "simulation.vpc:Vpc",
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
    return _kind_of(task.given)(task)


def _kind_of(job: Job) -> type[Analysis]:
    if job.analysis.kind == "solve" and job.population and job.population.observation:
        return _kind("measurements")
    is_joint = job.analysis.kind == "fit" and job.analysis.shared
    return _kind("shared fit" if is_joint else job.analysis.kind)


def lower(job: Job, tensors: TensorSource | None = None) -> Task:
    """Make every check of a job that needs no engine."""
    kind = _kind_of(job)
    task = lower_plain(job, tensors, kind.plain_job, kind.minimises)
    if repeats_study(job) and replicates_of(job) > 1 and not kind.is_pooled:
        from .simulation.study import repeated

        task = repeated(task, replicates_of(job))
    analysis = kind(kind.transformed(task))
    analysis.check()
    for name in job.keep or ():
        known = [*(n for n, shape in analysis.shapes.items() if all(shape)), *analysis.shared_names]
        known = [n for n in known if n not in SCALARS or n in analysis.shapes]
        if name not in known:
            remedy = suggest(name, known)
            raise JobError("keep", f"the result has no array {name!r} that can be kept. {remedy}")
    return analysis.task
