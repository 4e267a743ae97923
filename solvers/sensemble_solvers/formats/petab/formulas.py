"""SymPy's expressions, as graphs over their names."""

import functools
from typing import Any

import sympy

from ...symbolic.formulas import named
from ...symbolic.functions import FUNCTIONS, call
from ...symbolic.graph import NAN, Expr, apply, number, where
from .description import UNSUPPORTED

_FOLDED = {"Add": "add", "Mul": "multiply", "Min": "minimum", "Max": "maximum"}
_FOLDED |= {"And": "logical_and", "Or": "logical_or", "Pow": "pow"}
_FOLDED |= {"Equality": "equal", "Unequality": "not_equal", "StrictLessThan": "less"}
_FOLDED |= {
    "LessThan": "less_equal",
    "StrictGreaterThan": "greater",
    "GreaterThan": "greater_equal",
}


def translated(formula: Any) -> Expr:
    if not isinstance(formula, sympy.Basic):
        return number(formula)
    if formula.is_Symbol:
        return named(str(formula))
    if not formula.args:
        return number(bool(formula) if formula.is_Boolean else float(formula))
    kind = type(formula).__name__
    if kind == "Piecewise":
        value = NAN
        for own, condition in reversed(formula.args):
            value = where(translated(condition), translated(own), value)
        return value
    args = [*map(translated, formula.args)]
    if kind in _FOLDED:
        return functools.reduce(functools.partial(apply, _FOLDED[kind]), args)
    if kind == "log" and len(args) == 2:
        return call("log", args[0]) / call("log", args[1])
    if kind == "Not":
        return ~args[0]
    if (name := "where" if kind == "ITE" else kind.lower()) in FUNCTIONS:
        return call(name, *args)
    return named(UNSUPPORTED + kind)
