"""A job that simulates: it draws a population's random effects, or repeats a study."""

from collections.abc import Mapping
from dataclasses import replace

from ..errors import JobError
from ..spec import Job
from ..symbolic.shaped import Shape
from .ensemble.draws import shares_patients
from .ensemble.members import Members
from .importers.usage import names_used
from .population import require_random

_FITTING = "Use kind population_fit, or remove population."
_RANKING = "Remove population, and give each random effect a normal distribution in the sample."
_REFUSING = dict.fromkeys(("fit", "profile"), _FITTING)
_REFUSING |= dict.fromkeys(("sobol", "morris", "dgsm"), _RANKING)


def draws_effects(job: Job) -> bool:
    return job.population is not None and job.analysis.kind != "population_fit"


def repeats_study(job: Job) -> bool:
    """Fits are left out, since each replicate would give the same estimates."""
    is_fit = job.analysis.kind in ("fit", "profile", "population_fit")
    return job.records is not None and not is_fit


def replicates_of(job: Job) -> int:
    return job.ensemble.replicates if job.ensemble else 1


def each_once(job: Job) -> Job:
    """Without the replicates that are added later, along with their draws or their records."""
    if draws_effects(job):
        if remedy := _REFUSING.get(kind := job.analysis.kind):
            raise JobError("population", f"kind {kind} draws no random effects. {remedy}")
    elif not repeats_study(job):
        return job
    if not (ensemble := job.ensemble):
        return job
    has_rows = ensemble.names or ensemble.ids or ensemble.file
    once = ensemble.model_copy(update={"replicates": 1}) if has_rows else None
    return job.model_copy(update={"ensemble": once})


def with_random_names(members: Members, job: Job, shapes: Mapping[str, Shape]) -> Members:
    """Importers then take them for columns. Their values wait for the number of members."""
    assert job.population
    require_random(job)
    if array := next((name for name in job.population.random if shapes.get(name)), None):
        reason = f"{array!r} is an array. Declare a number for each random effect."
        raise JobError("population.random", reason)
    return replace(members, names=[*members.names, *job.population.random])


def simulation_notes(job: Job) -> list[str]:
    if not (job.population and draws_effects(job)):
        return []
    same = " Every point of the grid has the same patients." * shares_patients(job)
    notes = [f"The random effects were drawn with solver.seed {job.solver.seed}.{same}"]
    if job.population.observation and job.analysis.kind not in ("solve", "vpc"):
        notes.append(f"Kind {job.analysis.kind} adds no residual error. Kind solve gives it in dv.")
    return notes


def simulation_warnings(job: Job) -> list[str]:
    if not (job.population and draws_effects(job)) or job.model.sbml_text is not None:
        return []
    used = names_used(job)
    unused = (name for name in job.population.random if name not in used)
    return [
        f"population.random: no expression uses {name!r}, so it changes nothing." for name in unused
    ]
