"""Which names a job's own expressions use."""

from typing import Any

from ...spec import Job
from ...symbolic.graph import reachable
from ...symbolic.parser import names_in

_WITHOUT_EXPRESSIONS = {"inputs", "tables", "sbml_text", "reactions"}


def names_used(job: Job, with_loss: bool = True) -> set[str]:
    parts = job.model.model_dump(exclude=_WITHOUT_EXPRESSIONS)
    loss = job.analysis.loss.model_dump() if job.analysis.loss and with_loss else None
    observation = job.population and job.population.observation
    error = observation.model_dump() if observation else None
    return _names([parts, loss, error, job.outputs, [r.rate for r in job.model.reactions]])


def names_read_between_saves(job: Job) -> set[str]:
    """By the rates, the jumps and the integrals, also through definitions."""
    model, loss = job.model, job.analysis.loss
    parts = model.model_dump(
        exclude={"definitions", "compartments", "states", *_WITHOUT_EXPRESSIONS}
    )
    direct = _names([parts, loss and loss.integral, [r.rate for r in model.reactions]])
    return reachable(direct, lambda name: _names([model.definitions.get(name)]))


def _names(pending: list[Any]) -> set[str]:
    used: set[str] = set()
    while pending:
        if isinstance(value := pending.pop(), dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            used.update(names_in(value, "model"))
    return used
