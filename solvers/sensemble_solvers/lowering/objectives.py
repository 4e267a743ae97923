"""Losses and cotangents, lowered to the one kind of objective that engines know."""

from collections.abc import Mapping, Sequence

from ..errors import JobError
from ..problem import Objective
from ..symbolic.graph import ONE, ZERO, Expr, apply, symbols, where
from ..symbolic.parser import names_in, parse
from .outline import Outline


def vjp_objective(outputs: Sequence[Expr]) -> Objective:
    """The cotangent of each output is a column of data."""
    term = needed = ZERO
    for weight, output in zip(symbols("data", len(outputs)), outputs, strict=True):
        term += where(weight, weight * output, 0)
        needed = apply("logical_or", needed, weight)
    return Objective(term, needed, data_count=len(outputs))


def loss_objective(
    outline: Outline, names: Mapping[str, Expr], accumulator: Expr
) -> tuple[Objective, Expr | None]:
    """The objective and, for an integral, the rate of the extra state `accumulator`."""
    data = dict(zip(outline.data, symbols("data", len(outline.data)), strict=True))
    names = {**names, **data}
    term = needed = ZERO
    for field, source in outline.terms:
        present = ONE
        for name in dict.fromkeys(names_in(source, field)):
            if name in data:
                present *= apply("equal", data[name], data[name])  # False for NaN only.
        term += where(present, parse(source, field, names), 0)
        needed = apply("logical_or", needed, present)
    if outline.integrand is None:
        return Objective(term, needed, data_count=len(data)), None

    integrand = parse(outline.integrand, "analysis.loss.integral", names)
    if "data" in integrand.kinds:
        raise JobError(
            "analysis.loss.integral",
            "data have values at the save times only. Use them under loss.sum.",
        )
    return Objective(term, needed, accumulator, len(data)), integrand
