"""Ranking the places where a job could run."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import devices
from ..analyses import analysis_of
from ..engines import ENGINES
from ..errors import JobError, quote, suggest
from ..lowering import Task
from ..result import Route
from . import cost
from .experience import Experience, model_key
from .inventory import DEFAULT_PLACE, Inventory, Place

_BYTES_A_SECOND = 5e9
"""Between pageable host memory and a card."""


class Option(NamedTuple):
    route: Route
    solve_seconds: float
    transfer_seconds: float
    compile_seconds: float

    @property
    def place(self) -> Place:
        return Place(self.route.engine, self.route.device)

    @property
    def seconds(self) -> float:
        return self.solve_seconds + self.transfer_seconds + self.compile_seconds


@dataclass(frozen=True)
class Plan:
    options: list[Option]
    """The choice, and then where the job may go if that fails."""
    refusals: dict[Place, JobError]
    reasons: list[str]
    basis: list[str]

    def document(self, task: Task) -> dict[str, Any]:
        """As `sensemble plan` and its route give it."""
        best, *others = self.options
        result_bytes = analysis_of(task).result_bytes
        engine = ENGINES[best.route.engine]
        memory = result_bytes + engine.working_bytes(task, best.route)
        memory += engine.compiler_bytes(task, best.route) if best.compile_seconds else 0
        times = ("seconds", "solve_seconds", "transfer_seconds", "compile_seconds")
        losers: list[tuple[Place, float | None, str]] = [
            (other.place, other.seconds, _why_it_lost(other, best)) for other in others
        ]
        losers += [(place, None, refusal.reason) for place, refusal in self.refusals.items()]
        return {
            "route": dict(named_route(task, best.place, self.reasons)),
            "members": task.members.size,
            "estimate": {name: getattr(best, name) for name in times}
            | {"memory_bytes": memory, "result_bytes": result_bytes, "basis": self.basis},
            "alternatives": [
                place._asdict() | {"seconds": seconds, "reason": reason}
                for place, seconds, reason in losers
            ],
        }


def named_route(task: Task, place: Place, reasons: list[str]) -> Route:
    route = ENGINES[place.engine].route(task, place.device)
    return replace(route, reasons=reasons + route.reasons)


def make_plan(
    task: Task,
    inventory: Inventory,
    experience: Experience,
    pin: tuple[str, str] | None = None,
    holders: Collection[str] = (),
    is_thorough: bool = False,
) -> Plan:
    """`pin` names an array and its device, and `holders` the engines whose workers hold it.

    Unless it `is_thorough`, it does not look for places that could not win. The choice is the same.
    """
    _require_known_names(task)
    chooser = _Chooser(task, inventory, experience, pin or task.operands.resident, holders)
    return chooser.plan(is_thorough)


class _Chooser:
    def __init__(
        self,
        task: Task,
        inventory: Inventory,
        experience: Experience,
        pin: tuple[str, str] | None,
        holders: Collection[str],
    ) -> None:
        self._task, self._inventory, self._experience = task, inventory, experience
        self._pin, self._holders, self._model = pin, holders, model_key(task)
        self._device = pin[1] if pin else devices.canonical(task.job.solver.device)
        self._options: list[Option] = []
        self._refusals: dict[Place, JobError] = {}

    def plan(self, is_thorough: bool) -> Plan:
        asked = self._task.job.solver.engine
        for place in self._places(list(ENGINES) if asked == "auto" else [asked], is_thorough):
            refusal = ENGINES[place.engine].refusal(self._task, place.device)
            refusal = refusal or self._inventory.absence(place)
            if asked == "auto":
                refusal = refusal or self._inventory.distrust(place)
            if refusal:
                self._refusals[place] = refusal
            elif is_thorough or not (devices.is_host(place.device) and self._default()):
                self._options.append(self._estimate(place))
            else:  # It is only a fallback, so its time does not matter.
                route = ENGINES[place.engine].route(self._task, place.device)
                self._options.append(Option(route, math.inf, 0, 0))
        if not self._options:
            raise _merged(self._refusals)
        options = sorted(self._options, key=self._score)
        reasons = self._reasons(options[0].place)
        if asked != "auto":
            refusal = JobError("solver.engine", f"the job asked for {asked}.")
            others = (name for name in ENGINES if name != asked)
            self._refusals |= {Place(name, options[0].place.device): refusal for name in others}
        return Plan(options, self._refusals, reasons, self._basis(options[0].place))

    def _places(self, engines: list[str], is_thorough: bool) -> Iterator[Place]:
        for engine in engines:
            if is_thorough or not self._is_settled(engine):
                yield Place(engine, devices.HOST if self._device == "auto" else self._device)
        for engine in engines if self._device == "auto" else ():
            if is_thorough or self._could_gain_from_accelerator(engine):
                yield from (Place(engine, name) for name in self._inventory.accelerators(engine))

    def _is_settled(self, engine: str) -> bool:
        """An engine that is slow to look for is no first choice on the host, nor the second."""
        return ENGINES[engine].needs_own_process and self._default() is not None

    def _could_gain_from_accelerator(self, engine: str) -> bool:
        if not self._options or self._experience.has_accelerated(engine):
            return True
        speed = ENGINES[engine].speed(self._task, "gpu:0")
        return (
            min(map(self._score, self._options))[1] > (speed.start + speed.compile) / self._repeats
        )

    def _default(self) -> Option | None:
        return next((each for each in self._options if each.place == DEFAULT_PLACE), None)

    @property
    def _repeats(self) -> int:
        """A model that has run n times is taken to run as often again, and to share its compile."""
        return 1 + self._experience.runs(self._model)

    def _estimate(self, place: Place) -> Option:
        task, experience, engine = self._task, self._experience, ENGINES[place.engine]
        route = engine.route(task, place.device)
        evaluations, share = cost.guess_evaluations(task), 0.0
        if effort := experience.effort(self._model):
            evaluations, share = effort[0] * cost.tolerance_factor(task), effort[1]
        if task.job.solver.method != "auto":
            share = float(route.method in engine.stiff_methods)
        work = cost.work_seconds(task, route, task.members.size, evaluations, share)
        solve = engine.speed(task, place.device).call + work * (experience.slowness(place) or 1)
        compiling = 0.0
        if not experience.is_warm(place, self._model):
            compiling = cost.compile_seconds(task, route, experience.is_loaded(place))
        moved = 0 if self._pin or devices.is_host(place.device) else self._moved_bytes()
        return Option(route, solve, moved / _BYTES_A_SECOND, compiling)

    def _moved_bytes(self) -> int:
        task = self._task
        numbers = task.members.size * len(task.members.names) + sum(d.size for d in task.data)
        return int(numbers * np.dtype(task.dtype).itemsize + analysis_of(task).result_bytes)

    def _score(self, option: Option) -> tuple[bool, float]:
        """The default compiles so quickly that no warm kernel should draw a job from it."""
        seconds = option.solve_seconds + option.transfer_seconds
        if option.place != DEFAULT_PLACE:
            seconds += option.compile_seconds / self._repeats
            if devices.is_host(option.route.device) and (default := self._default()):
                seconds += default.solve_seconds
        return bool(self._holders) and option.route.engine not in self._holders, seconds

    def _reasons(self, best: Place) -> list[str]:
        reasons = [f"{best.device}: {self._pin[0]} is there"] if self._pin else []
        if self._task.job.solver.engine != "auto":
            return [f"{best.engine}: the job asked for it", *reasons]
        if best.engine in self._holders:
            return [f"{best.engine}: its worker holds the job's tensors", *reasons]
        if best == DEFAULT_PLACE:
            return [
                f"{best.engine}: the fastest engine for this job, whose members are on the host"
            ]
        refused = [f"not {place}: {refusal}" for place, refusal in self._refusals.items()]
        return [f"{best}: the fastest of what can run the job, by estimate", *reasons, *refused]

    def _basis(self, best: Place) -> list[str]:
        has_run, is_timed = self._experience.effort(self._model), self._experience.slowness(best)
        return [
            "The steps are those of this model's last job."
            if has_run
            else "The steps are a guess, as this model has not run here.",
            "The speed was measured here."
            if is_timed
            else "The speed is a default: sensemble engines calibrate measures it.",
        ]


def _why_it_lost(other: Option, best: Option) -> str:
    if other.solve_seconds + other.transfer_seconds > best.solve_seconds + best.transfer_seconds:
        if other.solve_seconds < best.solve_seconds:
            return "copying to and from the device would cost more than it saves."
        return f"it would solve about {other.solve_seconds / best.solve_seconds:.3g} times slower."
    if other.compile_seconds > best.compile_seconds:
        return "it would solve faster, but not by enough to pay for compiling."
    if best.place == DEFAULT_PLACE:
        return f"on the cpu, {best.route.engine} goes first."
    return "it would be no faster, or does not hold the job's tensors."


def _require_known_names(task: Task) -> None:
    solver = task.job.solver
    if solver.engine not in ("auto", *ENGINES):
        remedy = suggest(solver.engine, ["auto", *ENGINES])
        raise JobError("solver.engine", f"unknown engine {quote(solver.engine)}. {remedy}")
    if (verify := solver.verify) and verify.method not in (None, *ENGINES[verify.engine].methods):
        remedy = suggest(verify.method, ENGINES[verify.engine].methods)
        reason = f"{verify.engine} has no method {quote(verify.method)}. {remedy}"
        raise JobError("solver.verify.method", reason)
    if verify and (obstacle := ENGINES[verify.engine].capabilities(devices.HOST).obstacle):
        raise JobError("solver.verify.engine", obstacle)
    methods = {"auto": None} | {m: None for engine in ENGINES.values() for m in engine.methods}
    if solver.engine == "auto" and solver.method not in methods:
        remedy = suggest(solver.method, methods)
        raise JobError("solver.method", f"unknown method {quote(solver.method)}. {remedy}")


def _merged(refusals: dict[Place, JobError]) -> JobError:
    """That an engine lacks the method, or the kind of device, says least, and so comes last."""

    def rank(place: Place) -> tuple[bool, bool]:
        return refusals[place].field == "solver.method", not ENGINES[place.engine].runs_on(
            place.device
        )

    ranked = (refusals[place] for place in sorted(refusals, key=rank))
    first, *others = {str(refusal): refusal for refusal in ranked}.values()
    return JobError(first.field, "\n".join([first.reason, *map(str, others)]))
