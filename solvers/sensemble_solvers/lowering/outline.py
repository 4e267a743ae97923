"""The part of a job that decides its kernel: its names and expressions, without its numbers."""

from typing import NamedTuple

from .. import limits
from ..errors import JobError, quote, suggest
from ..spec import Job
from .members import Members

Source = str | float


class Outline(NamedTuple):
    states: tuple[tuple[str, str | None], ...]
    """With the initial expression, or None where the initial value is a number."""
    parameters: tuple[str, ...]
    definitions: tuple[tuple[str, Source], ...]
    equations: tuple[Source, ...]
    """In the order of the states."""
    outputs: tuple[str, ...]
    kind: str
    wrt: tuple[str, ...]
    state_columns: frozenset[str]
    terms: tuple[tuple[str, Source], ...]
    """The entries of `loss.sum`, each with its field."""
    integrand: Source | None
    data: tuple[str, ...]


def outline(job: Job, members: Members) -> Outline:
    """Check every name outside an expression, and leave the numbers behind."""
    model, analysis = job.model, job.analysis
    roles = _roles(job)
    _require(list(model.equations), "model.equations", roles, "state")
    if missing := next((name for name in model.states if name not in model.equations), None):
        raise JobError(
            "model.equations",
            f"the state {missing!r} has no equation. Add one, or make it a parameter.",
        )
    _require(members.names, members.field, roles, "parameter", "state")
    _require(job.outputs or [], "outputs", roles, "state", "definition")
    _require(analysis.wrt or [], "analysis.wrt", roles, "parameter", "state")

    state_columns = [name for name in members.names if name in model.states]
    wrt = [] if analysis.kind == "solve" else analysis.wrt or [*model.parameters, *state_columns]
    if analysis.kind != "solve" and not wrt:
        raise JobError(
            "analysis.wrt",
            "the model has no parameters. List the states whose initial values you mean.",
        )
    found = Outline(
        states=tuple((k, v if isinstance(v, str) else None) for k, v in model.states.items()),
        parameters=tuple(model.parameters),
        definitions=tuple(model.definitions.items()),
        equations=tuple(model.equations[name] for name in model.states),
        outputs=tuple(job.outputs or model.states),
        kind=analysis.kind,
        wrt=tuple(wrt),
        state_columns=frozenset(state_columns),
        terms=_terms(job),
        integrand=analysis.loss.integral if analysis.loss else None,
        data=tuple(analysis.data or ()),
    )
    _require_length(job, found)
    return found


def _roles(job: Job) -> dict[str, str]:
    sections = (
        ("model.states", "state", job.model.states),
        ("model.parameters", "parameter", job.model.parameters),
        ("model.definitions", "definition", job.model.definitions),
        ("analysis.data", "data column", job.analysis.data or {}),
    )
    roles: dict[str, str] = {}
    for field, role, names in sections:
        for name in names:
            if name in roles:
                raise JobError(
                    f"{field}.{name}", f"{name!r} is already a {roles[name]}. Rename one of them."
                )
            roles[name] = role
    return roles


def _require(names: list[str], field: str, roles: dict[str, str], *allowed: str) -> None:
    for name in names:
        if (role := roles.get(name)) not in allowed:
            known = [other for other in roles if roles[other] in allowed]
            cause = f"{name!r} is a {role}" if role else f"unknown name {quote(name)}"
            wanted = " or a ".join(allowed)
            raise JobError(field, f"{cause}, where a {wanted} belongs. {suggest(name, known)}")


def _terms(job: Job) -> tuple[tuple[str, Source], ...]:
    terms = job.analysis.loss.sum if job.analysis.loss else None
    if isinstance(terms, list):
        return tuple((f"analysis.loss.sum[{at}]", term) for at, term in enumerate(terms))
    return () if terms is None else (("analysis.loss.sum", terms),)


def _require_length(job: Job, found: Outline) -> None:
    sources = [
        *job.model.parameters.values(),
        *found.equations,
        *(source for _, source in (*found.states, *found.definitions, *found.terms)),
    ]
    length = sum(len(source) for source in sources if isinstance(source, str))
    if length > limits.MODEL_LENGTH:
        raise JobError(
            "model",
            f"its expressions have {length:,} characters in all and the limit is"
            f" {limits.MODEL_LENGTH:,}. Name repeated parts under definitions.",
        )
