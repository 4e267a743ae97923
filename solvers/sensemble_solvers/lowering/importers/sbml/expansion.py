"""A job whose model is SBML, as one with plain equations."""

from collections.abc import Collection
from dataclasses import replace

from ....errors import JobError, suggest
from ....formats.sbml.names import names_of, require_settable
from ....spec import Job, Model, Solver
from ...ensemble.members import Members
from ...model.equations import constant_value
from ..draft import NO_STATE
from ..origin import Origin
from ..usage import names_used
from .building import Uses, import_model
from .first_values import with_first_values


def expand_sbml(job: Job, members: Members, origin: Origin) -> tuple[Job, Members, Origin]:
    given, analysis = job.model, job.analysis
    text = given.sbml_text or ""
    names = names_of(text)
    # The job may add parameters for its own doses, events or loss.
    own = [name for name in given.parameters if name not in names.settable]
    _require_used(job, own, names.settable)
    shared = analysis.shared or []
    usual = [
        *(name for name in names.parameters if name not in given.inputs),
        *own,
        *(n for n in members.names if n in names.states),
    ]
    wrt = [name for name in usual if name not in shared] if analysis.wrt is None else analysis.wrt
    wrt = [] if analysis.kind == "solve" else wrt

    def ids(listed: list[str], field: str) -> list[str]:
        return require_settable(text, [name for name in listed if name not in own], field)

    varied = ids([*members.names, *origin.own], members.field)
    replaced: dict[str, float | None] = dict.fromkeys(varied)
    for section in ("parameters", "states"):
        for name, value in getattr(given, section).items():
            place = f"model.{section}.{name}"
            for symbol in ids([name], place):
                replaced[symbol] = (
                    constant_value(value, place, False) if isinstance(value, str) else value
                )
    wanted = tuple(ids(wrt, "analysis.wrt") + ids(shared, "analysis.shared"))
    targets = [dose.state for dose in given.doses] + [y for e in given.events for y in e.set]
    targets += origin.subjects.regimen.dosed if origin.subjects and origin.subjects.regimen else ()
    amounts = {amount: name for name, amount in names.amounts.items()}
    uses = Uses(
        job.time.start,
        tuple(replaced.items()),
        wanted,
        driven=tuple(names.settable[name] for name in given.inputs if name in names.parameters),
        jumping=tuple(sorted({names.settable[y] for y in targets if y in names.settable})),
        as_amounts=tuple(sorted({names.settable[amounts[y]] for y in targets if y in amounts})),
    )
    found = import_model(text, uses)
    if analysis.kind != "solve" and not (wrt or shared):
        raise JobError("analysis.wrt", "the model has no parameters. List the species you mean.")

    def inside(listed: list[str]) -> list[str]:
        return [found.inputs.get(name, name) for name in listed]

    model, subjects = with_first_values(
        _joined(found.model, given, own), origin.subjects, job.time.start
    )
    parts = {
        "model": model,
        "solver": _with_inner_names(job.solver, names.amounts, found.model),
        "outputs": job.outputs or names.outputs or [NO_STATE],
        "analysis": analysis.model_copy(
            update={"wrt": inside(wrt) if wrt or shared else None, "shared": inside(shared) or None}
        ),
    }
    shown = {hidden: name for name, hidden in found.inputs.items()}
    members = replace(members, names=inside(members.names))
    covariates = dict(zip(inside(list(origin.own)), origin.own.values(), strict=True))
    warnings = found.warnings + origin.warnings
    origin = replace(origin, shown=shown, own=covariates, subjects=subjects, warnings=warnings)
    return job.model_copy(update=parts), members, origin


def _with_inner_names(solver: Solver, amounts: dict[str, str], model: Model) -> Solver:
    """A species that is integrated as an amount gives that its tolerance."""
    if not isinstance(solver.atol, dict):
        return solver
    inner = {name: amount for name, amount in amounts.items() if amount in model.states}
    return solver.model_copy(update={"atol": {inner.get(n, n): x for n, x in solver.atol.items()}})


def _require_used(job: Job, own: list[str], known: Collection[str]) -> None:
    if unused := own and [name for name in own if name not in names_used(job)]:
        reason = f"the model has no such value to replace. {suggest(unused[0], known)}"
        raise JobError(f"model.parameters.{unused[0]}", reason)


def _joined(imported: Model, given: Model, own: list[str]) -> Model:
    if taken := next(
        (name for name in (*given.definitions, *given.inputs) if name in imported.definitions), None
    ):
        raise JobError(
            "model",
            f"the SBML model already has a {taken!r}, which no input can replace. Rename yours.",
        )
    parts = {
        name: getattr(given, name)
        for name in ("doses", "inputs", "tables", "noise", "metrics", "compartments")
    }
    parts["parameters"] = imported.parameters | {name: given.parameters[name] for name in own}
    parts["definitions"] = imported.definitions | given.definitions
    return imported.model_copy(update=parts | {"events": [*given.events, *imported.events]})
