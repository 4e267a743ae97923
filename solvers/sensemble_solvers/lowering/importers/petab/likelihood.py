"""The negative log-likelihood, as one term that serves every measurement."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ....errors import JobError, quote
from ....formats.petab.description import Description, Measurement, graph_of
from ....formats.petab.files import FIELD
from ....formats.petab.scales import LOGARITHM_OF_BASE
from ....symbolic.formulas import Formula, named
from ....symbolic.functions import call
from ....symbolic.graph import Expr, number, substitute, where
from ..draft import Draft

_Column = Callable[[Measurement], float]


class Likelihood:
    """The data say which of the distinct observables, and which noise, a measurement has."""

    def __init__(self, problem: Description, draft: Draft, value_of: Callable[[str], Any]) -> None:
        self._problem, self._draft, self._value_of = problem, draft, value_of
        self._outputs: dict[Any, int] = {}
        self._noises: dict[Any, int] = {}
        self._noise_terms: list[Expr] = []
        self.outputs: list[str] = []
        self._sigmas: dict[Expr, str] = {}
        for each in problem.measurements:
            self._add(each)

    def output_of(self, measurement: Measurement) -> int:
        return self._outputs[measurement.observable, measurement.overrides]

    def sigma_of(self, measurement: Measurement) -> float | str:
        """The scale of its noise: a number, or else the name of a definition."""
        given = enumerate(measurement.noise_overrides)
        numbers = {named(f"petab.number{at}"): number(x) for at, x in given if isinstance(x, float)}
        (sigma,) = substitute([self._noise_terms[self._noises[_noise_key(measurement)]]], numbers)
        if sigma.number is not None:
            return sigma.number
        if sigma not in self._sigmas:
            self._sigmas[sigma] = f"petab.sigma{len(self._sigmas)}"
            self._draft.define(self._sigmas[sigma], sigma)
        return self._sigmas[sigma]

    def term(self) -> tuple[Formula, dict[str, _Column]]:
        """With the columns of data that it reads."""
        used = [self._problem.observables[name] for name, _ in self._outputs]
        simulated = _pick("petab.output", [named(name) for name in self.outputs])
        sigma = _pick("petab.noise", self._noise_terms)
        if any(each.transformation != "lin" for each in used):
            base = named("petab.base")
            simulated = where(base, call("log", where(base, simulated, 1)) / base, simulated)
        residual = (named("petab.measured") - simulated) / sigma
        misfit = 0.5 * residual**2
        if any(each.distribution == "laplace" for each in used):
            misfit = where(named("petab.is_laplace"), call("abs", residual), misfit)
        loss = Formula(misfit + call("log", sigma) + named("petab.constant"))
        columns: dict[str, _Column] = {
            "petab.output": self.output_of,
            "petab.noise": lambda m: self._noises[_noise_key(m)],
            "petab.base": self._base,
            "petab.measured": lambda m: (
                math.log(m.value) / self._base(m) if self._base(m) else m.value
            ),
            "petab.is_laplace": self._is_laplace,
            "petab.constant": self._constant,
        }
        for at in range(max(len(m.noise_overrides) for m in self._problem.measurements)):
            columns[f"petab.number{at}"] = partial(_noise_number, at)
        read = set(loss.names())
        return loss, {name: column for name, column in columns.items() if name in read}

    def _base(self, measurement: Measurement) -> float:
        """The logarithm of the base of its transformation, or 0."""
        transformation = self._problem.observables[measurement.observable].transformation
        return LOGARITHM_OF_BASE[transformation]

    def _is_laplace(self, measurement: Measurement) -> bool:
        return self._problem.observables[measurement.observable].distribution == "laplace"

    def _constant(self, measurement: Measurement) -> float:
        own = math.log(2) if self._is_laplace(measurement) else math.log(2 * math.pi) / 2
        base = self._base(measurement)
        return own + (math.log(measurement.value * base) if base else 0)

    def _add(self, each: Measurement) -> None:
        if (observable := self._problem.observables.get(each.observable)) is None:
            raise JobError(
                FIELD, f"the observable {quote(each.observable)} is not defined. Add it."
            )
        given, wanted = (each.overrides, each.noise_overrides), observable[2:4]
        if [*map(len, given)] != [*map(len, wanted)] or None in (*given[0], *given[1]):
            raise JobError(
                FIELD,
                f"{quote(each.observable)} has {len(wanted[0])} observable and"
                f" {len(wanted[1])} noise placeholders, and a measurement gives {len(given[0])} and"
                f" {len(given[1])}. Give as many.",
            )
        if not math.isfinite(each.value) or (self._base(each) and each.value <= 0):
            reason = (
                f"a measurement of {quote(each.observable)} is {each.value:g}, outside its scale."
            )
            raise JobError(FIELD, f"{reason} Remove it.")
        if _noise_key(each) in self._noises:
            return
        local = {
            name: graph_of(v, self._value_of) for name, v in zip(wanted[0], given[0], strict=True)
        }

        def value_of(name: str) -> Any:
            return local[name] if name in local else self._value_of(name)

        if (key := (each.observable, each.overrides)) not in self._outputs:
            self._outputs[key] = len(self.outputs)
            self.outputs.append(f"petab.output{len(self.outputs)}")
            self._draft.define(self.outputs[-1], graph_of(observable.formula, value_of))
        local[each.observable] = named(self.outputs[self._outputs[key]])
        for at, (name, value) in enumerate(zip(wanted[1], given[1], strict=True)):
            is_number = isinstance(value, float)
            local[name] = (
                named(f"petab.number{at}") if is_number else graph_of(value, self._value_of)
            )
        self._noises[_noise_key(each)] = len(self._noise_terms)
        self._noise_terms.append(graph_of(observable.noise, value_of))


def _noise_key(each: Measurement) -> Any:
    """Numbers in the noise are data, so measurements that differ only in those share a term."""
    formulas = tuple(None if isinstance(value, float) else value for value in each.noise_overrides)
    return each.observable, each.overrides, formulas


def _noise_number(at: int, measurement: Measurement) -> float:
    value = measurement.noise_overrides[at] if at < len(measurement.noise_overrides) else 0.0
    return value if isinstance(value, float) else 0.0


def _pick(index: str, options: list[Expr], first: int = 0) -> Expr:
    """By halves, so that it nests only as deep as the logarithm of their number."""
    if len(options) == 1:
        return options[0]
    half = len(options) // 2
    low, high = _pick(index, options[:half], first), _pick(index, options[half:], first + half)
    return where(named(index) < first + half, low, high)
