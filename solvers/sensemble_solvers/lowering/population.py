"""What a job's `population` adds to its model."""

from ..errors import JobError, quote, suggest
from ..formats.sbml.names import names_of
from ..spec import Job
from ..symbolic.parser import names_in, parse

MEAN, SD = "observation.mean", "observation.sd"
"""Names that no job can declare."""


def with_observation(job: Job) -> Job:
    """With the mean and the standard deviation of a measurement as its last two outputs."""
    assert job.population
    assert job.population.observation
    model, observation = job.model, job.population.observation
    definitions = model.definitions | {MEAN: observation.mean, SD: observation.sd}
    usual = model.states if model.sbml_text is None else names_of(model.sbml_text).outputs
    parts = {"model": model.model_copy(update={"definitions": definitions})}
    return job.model_copy(update=parts | {"outputs": [*(job.outputs or usual), MEAN, SD]})


def require_random(job: Job) -> None:
    assert job.population
    model = job.model
    known = (names_of(model.sbml_text).parameters if model.sbml_text else {}) | model.parameters
    for name in job.population.random:
        if name not in known:
            reason = (
                f"{quote(name)} is no parameter of the model. Declare it there, with the value 0."
            )
            raise JobError("population.random", f"{reason} {suggest(name, known)}")
        value, field = known[name], f"model.parameters.{name}"
        if isinstance(value, str) and {*names_in(value, field)} <= {"pi"}:
            value = parse(value, field, {}).number
        if isinstance(value, float) and value:
            raise JobError(
                "population.random",
                f"{name!r} is {value:g} in the model, and a random effect has the mean 0. Set it to"
                f" 0, or add a parameter eta and write {name}*exp(eta) in the equations.",
            )
        if name in (job.ensemble.names if job.ensemble else ()):
            raise JobError("population.random", f"{name!r} is an ensemble column too. Keep one.")
