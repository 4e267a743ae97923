"""The part of a job that decides its kernel: its names and expressions, without its numbers."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ... import limits
from ...errors import JobError, quote, suggest
from ...spec import Job
from ...spec.model_parts import EventRules
from ...symbolic.formulas import Formula
from ...symbolic.parser import Source
from ...symbolic.shaped import Shape
from ..ensemble.members import Members
from ..events.doses import is_on_timeline
from ..events.timetable import Regimen
from ..importers.subjects import Subjects
from .declarations import Declarations, Pattern, source_of
from .entries import array_name, contracted, expanded
from .reactions import net_coefficients

DOSE_PARTS = ("amount", "at", "every", "count", "duration")
COMPARTMENT_PARTS = ("lag", "bioavailability", "rate", "duration")
EVENT_REPEATS, METRIC_PARTS = ("every", "count"), ("from", "to", "level")
Parts = tuple[tuple[str, Source | None], ...]
"""The fields that were given, each with its expression, or None for a number."""
MOST_UNROLLED = 200
"""Entries of a model's arrays, and operations on them. With more, all its arrays stay whole."""


class SeriesOutline(NamedTuple):
    """A dose that repeats, or that has an expression."""

    field: str
    state: str
    parts: Parts
    is_steady: bool


class EventOutline(NamedTuple):
    field: str
    at: Source | None
    """None for a number too."""
    when: Source | None
    assignments: tuple[tuple[str, Source], ...]
    stops: bool
    rules: EventRules | None
    is_delayed: bool
    delay: Source | None
    """None for a number too."""
    repeats: Parts


class MetricOutline(NamedTuple):
    name: str
    kind: str
    source: Source
    parts: Parts

    @property
    def field(self) -> str:
        return f"model.metrics.{self.name}"

    @property
    def source_field(self) -> str:
        return f"{self.field}.{self.kind}"


class Outline(NamedTuple):
    states: tuple[tuple[str, Source | None], ...]
    """With the initial expression, or None where the initial value is a number."""
    parameters: tuple[str, ...]
    constants: tuple[str, ...]
    shapes: tuple[tuple[str, Shape], ...]
    """Of the arrays among those three."""
    patterns: tuple[tuple[str, Pattern], ...]
    most_unrolled: int
    definitions: tuple[tuple[str, Source], ...]
    equations: tuple[Source, ...]
    """In the order of the states."""
    algebraic: tuple[str, ...]
    """The states whose equation is kept at 0."""
    history: tuple[tuple[str, Source], ...]
    noise: tuple[tuple[str, str | None, Source], ...]
    """A state, the name of a source unless it is the state's own, and its factor."""
    is_steady: bool
    most_pending: int
    reactions: tuple[tuple[tuple[tuple[str, float], ...], Source], ...]
    """Each state's net coefficient, and the rate."""
    dosed_states: tuple[str, ...]
    """Those that get single doses of plain numbers."""
    series: tuple[SeriesOutline, ...]
    compartments: tuple[tuple[str, Parts], ...]
    regimen: Regimen | None
    covariates: tuple[str, ...]
    """Those of the inputs that are columns of the records."""
    events: tuple[EventOutline, ...]
    metrics: tuple[MetricOutline, ...]
    inputs: tuple[tuple[str, bool, tuple[str, int] | None], ...]
    """With whether it is linear; and, if parameters give its values, their name and number."""
    tables: tuple[tuple[str, bool], ...]
    """With whether it is cubic."""
    outputs: tuple[str, ...]
    kind: str
    wrt: tuple[str, ...]
    """Entry by entry."""
    shared: tuple[str, ...]
    is_forward: bool
    """Whether shared parameters must be differentiated by in forward mode."""
    varied: frozenset[str]
    """The states and the arrays that have columns in the ensemble."""
    partly_varied: frozenset[str]
    end: Source | None
    terms: tuple[tuple[str, Source], ...]
    """The entries of `loss.sum`, each with its field."""
    integrand: Source | None
    final: Source | None
    data: tuple[str, ...]
    data_shapes: tuple[tuple[str, Shape], ...]
    is_fit: bool
    is_adjoint_fit: bool
    """Its kernel gives the loss's gradient, even if the loss is a sum of squares."""


def outline(
    job: Job,
    members: Members,
    declared: Declarations,
    data_shapes: Mapping[str, Shape],
    is_fit: bool,
    subjects: Subjects | None,
) -> Outline:
    """Check every name outside an expression, and leave the numbers behind."""
    model, analysis = job.model, job.analysis
    roles = _roles(job)
    _require(list(model.equations), "model.equations", roles, "state")
    reactions = [
        net_coefficients(reaction.equation, f"model.reactions[{at}].equation", roles)
        for at, reaction in enumerate(model.reactions)
    ]
    defined = set(model.equations).union(*reactions)
    for section in ("algebraic", "history", "noise"):
        _require(list(getattr(model, section)), f"model.{section}", roles, "state")
    _require(list(model.compartments), "model.compartments", roles, "state")
    regimen = _regimen(job, subjects)
    targets = [*(dose.state for dose in model.doses), *(regimen.dosed if regimen else ())]
    dosed = {*map(array_name, targets)}
    if both := next((name for name in model.algebraic if name in defined | dosed), None):
        reason = f"{both!r} also has a rate, a reaction or a dose. Remove one of the two."
        raise JobError(f"model.algebraic.{both}", reason)
    defined |= set(model.algebraic)
    if missing := next((name for name in model.states if name not in defined), None):
        raise JobError(
            "model.equations",
            f"the state {missing!r} has no equation. Add one (0 if it only jumps), or make it a"
            " parameter.",
        )
    shapes, shared = declared.shapes, analysis.shared or []
    listed = contracted(members.names, shapes)
    columns = Counter(map(array_name, listed))
    _require(list(columns), members.field, roles, "parameter", "state")
    _require(job.outputs or [], "outputs", roles, "state", "definition", "model input", "metric")
    _require(analysis.wrt or [], "analysis.wrt", roles, "parameter", "state")
    _require(shared, "analysis.shared", roles, "parameter")
    state_columns = [name for name in listed if array_name(name) in model.states]
    own = [name for name in model.parameters if name not in shared]
    wrt = [*own, *state_columns] if analysis.wrt is None else analysis.wrt
    wrt = [] if analysis.kind == "solve" else wrt
    _require_common(shared, members.field, columns, wrt)
    wrt = expanded(wrt, shapes, "analysis.wrt")
    if analysis.kind != "solve" and not (wrt or shared):
        raise JobError(
            "analysis.wrt",
            "the model has no parameters. List the states whose initial values you mean.",
        )
    equations = model.equations | model.algebraic
    found = Outline(
        states=tuple((name, _expression(source_of(x))) for name, x in model.states.items()),
        parameters=tuple(model.parameters),
        constants=tuple(model.constants),
        shapes=tuple(shapes.items()),
        patterns=tuple(declared.patterns.items()),
        most_unrolled=MOST_UNROLLED,
        definitions=tuple(model.definitions.items()),
        equations=tuple(equations.get(name, 0.0) for name in model.states),
        algebraic=tuple(model.algebraic),
        history=tuple(model.history.items()),
        noise=tuple(
            (name, source, factor)
            for name, own in model.noise.items()
            for source, factor in (own.items() if isinstance(own, dict) else [(None, own)])
        ),
        is_steady=job.time.steady,
        most_pending=job.solver.max_pending,
        reactions=tuple(
            (tuple(net.items()), reaction.rate)
            for net, reaction in zip(reactions, model.reactions, strict=True)
        ),
        dosed_states=tuple(sorted({dose.state for dose in model.doses if is_on_timeline(dose)})),
        series=_series(job, roles),
        compartments=tuple(
            (y, _parts(c, COMPARTMENT_PARTS)) for y, c in model.compartments.items()
        ),
        regimen=regimen,
        covariates=tuple(subjects.curves) if subjects else (),
        events=_events(job, roles),
        metrics=tuple(
            MetricOutline(name, each.kind, getattr(each, each.kind), _parts(each, METRIC_PARTS))
            for name, each in model.metrics.items()
        ),
        inputs=tuple(
            (
                k,
                v.interpolation == "linear",
                (v.values, len(v.times)) if isinstance(v.values, str) else None,
            )
            for k, v in model.inputs.items()
        ),
        tables=tuple((k, v.slopes is not None) for k, v in model.tables.items()),
        outputs=tuple(job.outputs or model.states),
        kind=analysis.kind,
        wrt=tuple(wrt),
        shared=tuple(shared),
        is_forward=bool(shared) and analysis.mode == "forward",
        varied=frozenset(name for name in columns if name in model.states or name in shapes),
        partly_varied=frozenset(
            n for n in columns if columns[n] < math.prod(shapes.get(n, ())) and n not in listed
        ),
        end=_expression(job.time.end),
        terms=_terms(job),
        integrand=analysis.loss.integral if analysis.loss else None,
        final=analysis.loss.final if analysis.loss else None,
        data=tuple(analysis.data or ()),
        data_shapes=tuple(data_shapes.items()),
        is_fit=is_fit,
        is_adjoint_fit=is_fit and (analysis.mode == "adjoint" or bool(shared)),
    )
    _require_length(job, found)
    return found


def _require_common(shared: list[str], field: str, columns: Iterable[str], wrt: list[str]) -> None:
    if entry := next((name for name in shared if "[" in name), None):
        reason = f"{entry!r} is one entry, and only whole arrays are shared."
        raise JobError("analysis.shared", f"{reason} List {array_name(entry)}.")
    for place, names in ((field, columns), ("analysis.wrt", wrt)) if shared else ():
        if both := next((name for name in map(array_name, names) if name in shared), None):
            reason = f"{both!r} is shared, so no member has its own."
            raise JobError(place, f"{reason} Remove it here, or from analysis.shared.")


def _expression(value: object) -> Source | None:
    return value if isinstance(value, str | Formula) else None


def _parts(entry: object, names: Iterable[str]) -> Parts:
    given = ((part, getattr(entry, part)) for part in names)
    return tuple((part, _expression(value)) for part, value in given if value is not None)


def _regimen(job: Job, subjects: Subjects | None) -> Regimen | None:
    steady = {at: dose.state for at, dose in enumerate(job.model.doses) if dose.steady}
    if steady and subjects:
        reason = "the records give each subject its own past. Write this dose there, with SS 1."
        raise JobError(f"model.doses[{min(steady)}].steady", reason)
    if steady:
        return Regimen(steadily_dosed=tuple(sorted({*steady.values()})), has_own_time=True)
    return subjects.regimen if subjects else None


def _series(job: Job, roles: dict[str, str]) -> tuple[SeriesOutline, ...]:
    found = []
    for at, dose in enumerate(job.model.doses):
        _require([dose.state], f"model.doses[{at}].state", roles, "state")
        if not is_on_timeline(dose):
            parts = _parts(dose, DOSE_PARTS)
            found.append(SeriesOutline(f"model.doses[{at}]", dose.state, parts, dose.steady))
    if len(found) > limits.DOSE_SERIES:
        raise JobError(
            "model.doses",
            f"{len(found):,} entries repeat or have an expression, and the limit is"
            f" {limits.DOSE_SERIES:,}. Join regular ones with every and count.",
        )
    return tuple(found)


def _events(job: Job, roles: dict[str, str]) -> tuple[EventOutline, ...]:
    found = []
    for at, event in enumerate(job.model.events):
        field = f"model.events[{at}]"
        if fixed := next((name for name in event.set if roles.get(name) == "parameter"), None):
            raise JobError(
                f"{field}.set",
                f"{fixed!r} is a parameter, which never changes. Make it a state whose equation"
                " is 0.",
            )
        _require(list(event.set), f"{field}.set", roles, "state")
        assignments, rules = tuple(event.set.items()), getattr(event, "rules", None)
        firing = _expression(event.at), event.when
        delay = event.delay is not None, _expression(event.delay)
        repeats = _parts(event, EVENT_REPEATS)
        found.append(EventOutline(field, *firing, assignments, event.stop, rules, *delay, repeats))
    return tuple(found)


def _roles(job: Job) -> dict[str, str]:
    sections = (
        ("model.states", "state", job.model.states),
        ("model.parameters", "parameter", job.model.parameters),
        ("model.constants", "constant", job.model.constants),
        ("model.definitions", "definition", job.model.definitions),
        ("model.metrics", "metric", job.model.metrics),
        ("model.inputs", "model input", job.model.inputs),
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
        if (role := roles.get(array_name(name))) not in allowed:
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
        *(source for *_, source in (*found.history, *found.noise)),
        *(
            source
            for reaction in job.model.reactions
            for source in (reaction.equation, reaction.rate)
        ),
        *(source for dose in found.series for _, source in dose.parts),
        *(source for _, parts in found.compartments for _, source in parts),
        *(metric.source for metric in found.metrics),
        *(source for e in job.model.events for source in (e.at, e.when, e.delay, *e.set.values())),
    ]
    length = sum(len(source) for source in sources if isinstance(source, str))
    if length > limits.MODEL_LENGTH:
        raise JobError(
            "model",
            f"its expressions have {length:,} characters in all and the limit is"
            f" {limits.MODEL_LENGTH:,}. Name repeated parts under definitions.",
        )
