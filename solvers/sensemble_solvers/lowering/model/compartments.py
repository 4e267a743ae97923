"""`model.compartments`: what a state does to the doses that go into it."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...errors import JobError
from ...spec import Job
from ...symbolic.graph import ONE, ZERO, Expr, all_of, is_finite
from ...symbolic.parser import Source
from ..frame import Frame
from ..importers.usage import names_used
from .outline import Outline

_NONMEMS = re.compile(r"(F|ALAG|D|R|S)[1-9][0-9]?")
_PARTS = {"F": "bioavailability", "ALAG": "lag", "D": "duration", "R": "rate"}


class Uptake(NamedTuple):
    lag: Expr = ZERO
    bioavailability: Expr = ONE
    rate: Expr | None = None
    duration: Expr | None = None

    @property
    def is_valid(self) -> Expr:
        return all_of(is_finite(x) & (x >= 0) for x in (self.lag, self.bioavailability))

    def of_series(self, parts: Mapping[str, Expr], field: str) -> dict[str, Expr]:
        """The parts of a model's dose as it arrives. Its own duration holds, if it has one."""
        amount = parts["amount"] * self.bioavailability
        found = {**parts, "at": parts["at"] + self.lag, "amount": amount}
        if "duration" in parts or not (self.rate or self.duration):
            return found
        if self.rate and self.duration:
            reason = "its compartment has both a rate and a duration."
            raise JobError(f"{field}.duration", f"{reason} Give the dose a duration of its own.")
        return found | {"duration": self.duration or amount / (self.rate or ONE)}


def uptake_of(
    state: str, outline: Outline, frame: Frame, read: Callable[[Source, str], Expr]
) -> Uptake:
    parts = {}
    for part, source in dict(outline.compartments).get(state, ()):
        field = f"model.compartments.{state}.{part}"
        parts[part] = frame.setting(field) if source is None else read(source, field)
    return Uptake(**parts)


def with_infusions_as_series(job: Job) -> Job:
    """A dose that takes its duration from its compartment cannot be on the timeline."""
    model = job.model
    slow = {y for y, own in model.compartments.items() if (own.rate, own.duration) != (None, None)}
    if not slow:
        return job
    doses = [
        dose.model_copy(update={"every": 1.0, "count": 1.0 if dose.count is None else dose.count})
        if dose.state in slow and dose.every is None and dose.duration is None
        else dose
        for dose in model.doses
    ]
    return job.model_copy(update={"model": model.model_copy(update={"doses": doses})})


def unused_nonmem_names(job: Job) -> list[str]:
    """NONMEM gives F1, ALAG1, D1, R1 and S1 a meaning by their names alone."""
    model = job.model
    if model.sbml_text is not None or not (job.records or model.doses):
        return []
    warnings, states = [], dict(enumerate(model.states, 1))
    alike = [
        m for name in (*model.parameters, *model.definitions) if (m := _NONMEMS.fullmatch(name))
    ]
    used = names_used(job) if alike else set()
    for name, kind in (found.group(0, 1) for found in alike if found[0] not in used):
        state = states.get(int(name.removeprefix(kind)), "STATE")
        remedy = f"Divide by it, as in definitions: {{cp: {state}/{name}}}."
        if kind in _PARTS:
            remedy = f"Write model.compartments: {{{state}: {{{_PARTS[kind]}: {name}}}}}."
        warnings.append(
            f"Nothing uses {name}. Its name has no meaning here, unlike in NONMEM. {remedy}"
        )
    return warnings
