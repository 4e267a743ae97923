"""Which engine runs a job: the one asked for, or the first that can."""

from dataclasses import replace

from .engines import ENGINES
from .engines.contract import Engine
from .errors import JobError, quote, suggest
from .lowering import Task
from .result import Route


def choose_engine(task: Task) -> tuple[Engine, list[str]]:
    """The engine, with the reasons for it. Loads no compiler."""
    solver = task.job.solver
    if solver.engine != "auto":
        if (engine := ENGINES.get(solver.engine)) is None:
            remedy = suggest(solver.engine, ["auto", *ENGINES])
            raise JobError("solver.engine", f"unknown engine {quote(solver.engine)}. {remedy}")
        if refusal := engine.refusal(task):
            raise refusal
        return engine, [f"{engine.name}: the job asked for it"]

    methods = {method: None for engine in ENGINES.values() for method in engine.methods}
    if solver.method not in ("auto", *methods):
        remedy = suggest(solver.method, ["auto", *methods])
        raise JobError("solver.method", f"unknown method {quote(solver.method)}. {remedy}")
    refusals: dict[str, JobError] = {}
    for engine in ENGINES.values():
        if refusal := engine.refusal(task):
            refusals[engine.name] = refusal
        elif refusals:
            passed_over = [f"not {name}: {why}" for name, why in refusals.items()]
            return engine, [f"{engine.name}: the first engine that can run the job", *passed_over]
        else:
            return engine, [f"{engine.name}: the fastest engine for members held on the host"]
    # That an engine lacks the method says least, so the engines that have it speak first.
    ranked = sorted(refusals.values(), key=lambda refusal: refusal.field == "solver.method")
    first, *others = {str(refusal): refusal for refusal in ranked}.values()
    raise JobError(first.field, "\n".join([first.reason, *map(str, others)]))


def choose_route(task: Task, settled: Engine | None = None) -> Route:
    """An engine that was `settled` when the job was accepted stays, whatever `auto` says now."""
    engine, reasons = choose_engine(task)
    if settled and settled is not engine:
        engine, reasons = settled, [f"{settled.name}: chosen when the job was accepted"]
    route = engine.route(task)
    return replace(route, reasons=reasons + route.reasons)
