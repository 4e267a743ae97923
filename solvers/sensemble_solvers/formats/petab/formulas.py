"""SymPy's expressions, as terms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import sympy

from ...errors import JobError
from ...symbolic.functions import FUNCTIONS
from ...tracing.terms import OPERATIONS, as_term, called
from .files import FIELD

_FOLDED = {"Add": "add", "Mul": "multiply", "Min": "minimum", "Max": "maximum"}
_FOLDED |= {"And": "logical_and", "Or": "logical_or", "Pow": "power"}
_FOLDED |= {"Equality": "equal", "Unequality": "not_equal", "StrictLessThan": "less"}
_FOLDED |= {
    "LessThan": "less_equal",
    "StrictGreaterThan": "greater",
    "GreaterThan": "greater_equal",
}


def term_of(formula: Any, value_of: Callable[[str], Any]) -> Any:
    if not isinstance(formula, sympy.Basic):
        return as_term(formula)
    if formula.is_Symbol:
        return value_of(str(formula))
    if not formula.args:
        return as_term(bool(formula) if formula.is_Boolean else float(formula))
    kind = type(formula).__name__
    if kind == "Piecewise":
        value = as_term(math.nan)
        for own, condition in reversed(formula.args):
            value = called("where")(term_of(condition, value_of), term_of(own, value_of), value)
        return value
    args = [term_of(arg, value_of) for arg in formula.args]
    if kind in _FOLDED:
        return functools.reduce(OPERATIONS[_FOLDED[kind]], args)
    if kind == "log" and len(args) == 2:
        return called("log")(args[0]) / called("log")(args[1])
    if name := {"Not": "not ", "ITE": "where"}.get(kind) or (
        kind.lower() in FUNCTIONS and kind.lower()
    ):
        return OPERATIONS["logical_not"](*args) if kind == "Not" else called(name)(*args)
    raise JobError(FIELD, f"a formula uses {kind}, which is not supported. Write it another way.")
