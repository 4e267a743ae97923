"""Losses and cotangents, lowered to the one kind of objective that engines know."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import JobError, quote
from ...problem import Objective
from ...symbolic.graph import (
    ONE,
    ZERO,
    Expr,
    anywhere,
    apply,
    is_number,
    size_of,
    summed,
    symbol,
    symbols_like,
    where,
)
from ...symbolic.parser import Source, names_in
from ...symbolic.shaped import Value, flat, shaped
from .outline import Outline
from .scope import Scope


class Term(NamedTuple):
    """An entry of `loss.sum`, which counts where all its data are `present`."""

    present: Expr
    value: Expr


def vjp_objective(outputs: Sequence[Expr]) -> Objective:
    """The cotangent of each output is a column of data."""
    term = needed = ZERO
    for weight, output in zip(symbols_like("data", outputs), outputs, strict=True):
        term += summed(where(weight, weight * output, 0), output.size)
        needed = apply("logical_or", needed, _is_any(weight))
    return Objective(term, needed, data_count=size_of(outputs))


def _is_any(values: Expr) -> Expr:
    return values if values.size == 1 else anywhere(apply("not_equal", values, 0))


def loss_terms(outline: Outline, scope: Scope) -> list[Term]:
    """An array of data is present if any of its entries is."""
    data, terms = _data_symbols(outline), []
    for (field, source), names in zip(outline.terms, data_of_terms(outline), strict=True):
        present = math.prod((anywhere(is_number(flat(data[name]))) for name in names), start=ONE)
        value = scope.at_instant(scope.parse(source, field, data))
        terms.append(Term(scope.blocks(present)[0], value))
    return terms


def data_of_terms(outline: Outline) -> list[list[str]]:
    """The data that each entry of `loss.sum` names."""
    used = (dict.fromkeys(names_in(source, field)) for field, source in outline.terms)
    return [[name for name in names if name in outline.data] for names in used]


def empty_data_warnings(outline: Outline, columns: Sequence[Any]) -> list[str]:
    """Arrays on a device are not read for this."""
    empty = [
        name
        for name, column in zip(outline.data, columns, strict=False)
        if isinstance(column, np.ndarray) and np.isnan(column.flat[0]) and np.isnan(column).all()
    ]
    return [
        f"The data {quote(name)} have no value at all, so the terms of the loss that name them add"
        " nothing. Fill them in, or remove those terms."
        for name in empty
        if any(name in names for names in data_of_terms(outline))
    ]


def _data_symbols(outline: Outline) -> dict[str, Value]:
    found, first, shapes = {}, 0, dict(outline.data_shapes)
    for name in outline.data:
        size = math.prod(shape := shapes.get(name, ()))
        found[name], first = shaped(symbol("data", first, size), shape), first + size
    return found


def loss_objective(outline: Outline, scope: Scope, integral: Callable[[Expr], Expr]) -> Objective:
    """`integral` adds a state with the given rate."""
    data = _data_symbols(outline)
    term = needed = ZERO
    for present, value in loss_terms(outline, scope):
        term += where(present, value, 0)
        needed = apply("logical_or", needed, present)

    def without_data(part: str, source: Source) -> Expr:
        if "data" in (value := scope.parse(source, f"analysis.loss.{part}", data)).kinds:
            reason = "data have values at the save times only. Use them under loss.sum."
            raise JobError(f"analysis.loss.{part}", reason)
        return value

    final = (
        ZERO if outline.final is None else scope.at_instant(without_data("final", outline.final))
    )
    if outline.integrand is not None:
        final += integral(without_data("integral", outline.integrand))
    return Objective(term, needed, final, size_of(map(flat, data.values())))
