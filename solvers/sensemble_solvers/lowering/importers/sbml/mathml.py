"""MathML as graphs."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import libsbml

from .... import limits
from ....errors import JobError, quote
from ....symbolic.functions import FUNCTIONS, call
from ....symbolic.graph import NAN, ZERO, Expr, apply, as_expr, number, where
from ..draft import Value

_AVOGADRO = 6.02214179e23  # As the specification fixes it.
_JUST_AFTER = 1e-13
"""`time > T` turns true this share after T: a value saved at T is from before the event."""


class Meaning(Protocol):
    """What the symbols stand for: at the start, or while time runs."""

    @property
    def time(self) -> Expr: ...
    def value(self, symbol: str) -> Expr: ...
    def rate(self, symbol: str) -> Expr: ...
    def delayed(self, node: Any, lag: Expr, local: Mapping[str, Expr]) -> Expr: ...


def _fold(op: str, empty: float) -> Callable[..., Value]:
    return lambda *args: functools.reduce(partial(apply, op), args) if args else empty


def _chain(op: str) -> Callable[..., Value]:
    def compare(*args: Expr) -> Value:
        return _fold("logical_and", 1)(*(apply(op, a, b) for a, b in itertools.pairwise(args)))

    return compare


def _piecewise(*args: Expr) -> Expr:
    value = args[-1] if len(args) % 2 else NAN
    for at in reversed(range(0, len(args) - 1, 2)):
        value = where(args[at + 1], args[at], value)
    return value


def _quotient(a: Expr, b: Expr) -> Expr:
    return where(a / b < 0, call("ceil", a / b), call("floor", a / b))


def _factorial(x: Expr) -> Expr:
    """A chain of choices, in which each comparison is a switch only if `x` moves."""
    whole, value = call("floor", x), NAN
    for n in reversed(range(171)):
        value = where(apply("equal", whole, n), math.factorial(n), value)
    return value


def _root(*args: Expr) -> Expr:
    degree, x = args if len(args) > 1 else (number(2), args[0])
    if degree.number is not None and degree.number % 2 == 1:
        return where(x < 0, -((-x) ** (1 / degree)), x ** (1 / degree))
    return x ** (1 / degree)


def _logarithm(*args: Expr) -> Expr:
    base, x = args if len(args) > 1 else (number(10), args[0])
    if base.number in (10, 2):  # A quotient of logarithms would miss the whole numbers.
        return call(f"log{base.number:g}", x)
    return call("log", x) / call("log", base)


def _function(name: str) -> Callable[..., Expr]:
    def build(*args: Expr) -> Expr:
        if len(args) != FUNCTIONS[name].arity:
            raise TypeError
        return call(name, *args)

    return build


_COMPARISONS = {"EQ": "equal", "NEQ": "not_equal", "LT": "less", "LEQ": "less_equal"}
_COMPARISONS |= {"GT": "greater", "GEQ": "greater_equal"}
_BY_NAME: dict[str, Any] = {
    "PLUS": _fold("add", 0),
    "TIMES": _fold("multiply", 1),
    "MINUS": lambda a, b=None: -a if b is None else a - b,
    "DIVIDE": operator.truediv,
    "POWER": operator.pow,
    **{f"FUNCTION_{name.upper()}": _function(name) for name in FUNCTIONS},
    "FUNCTION_POWER": operator.pow,
    "FUNCTION_CEILING": _function("ceil"),
    "FUNCTION_LOG": _logarithm,
    "FUNCTION_ROOT": _root,
    "FUNCTION_FACTORIAL": _factorial,
    "FUNCTION_PIECEWISE": _piecewise,
    "FUNCTION_MIN": _fold("minimum", math.nan),
    "FUNCTION_MAX": _fold("maximum", math.nan),
    "FUNCTION_QUOTIENT": _quotient,
    "FUNCTION_REM": lambda a, b: a - b * _quotient(a, b),
    "LOGICAL_AND": lambda *args: _fold("logical_and", 1)(*args, 1),
    "LOGICAL_OR": lambda *args: _fold("logical_or", 0)(*args, 0),
    "LOGICAL_XOR": lambda *args: _fold("not_equal", 0)(*(apply("not_equal", a, 0) for a in args)),
    "LOGICAL_NOT": operator.invert,
    "LOGICAL_IMPLIES": lambda a, b: apply("logical_or", ~a, b),
    **{f"RELATIONAL_{name}": _chain(ours) for name, ours in _COMPARISONS.items()},
    "CONSTANT_E": lambda: math.e,
    "CONSTANT_PI": lambda: math.pi,
    "CONSTANT_TRUE": lambda: 1,
    "CONSTANT_FALSE": lambda: 0,
    "NAME_AVOGADRO": lambda: _AVOGADRO,
}
_OPERATORS: dict[int, Callable[..., Any]] = {
    getattr(libsbml, f"AST_{name}"): build
    for name, build in _BY_NAME.items()
    if hasattr(libsbml, f"AST_{name}")
}
_EXCLUDES_ITS_TIME = {
    libsbml.AST_RELATIONAL_GT: 0,
    libsbml.AST_RELATIONAL_LEQ: 0,
    libsbml.AST_RELATIONAL_LT: 1,
    libsbml.AST_RELATIONAL_GEQ: 1,
}
"""The comparisons that change only after their moment, if this argument is the time."""


class Translator:
    def __init__(self, model: Any, field: str) -> None:
        self._functions = {each.getId(): each for each in model.getListOfFunctionDefinitions()}
        self._field, self._nodes, self._calls = field, 0, 0
        self._is_trigger = False

    def graph(self, node: Any, meaning: Meaning, local: Mapping[str, Expr] | None = None) -> Expr:
        """`local` names hide the model's own."""
        if (nodes := self._nodes + 1) > limits.SBML_ELEMENTS:
            reason = (
                f"its formulas expand to over {limits.SBML_ELEMENTS:,} operations. Simplify it."
            )
            raise JobError(self._field, reason)
        self._nodes, local, kind = nodes, local or {}, node.getType()
        if node.isNumber():
            return number(node.getInteger() if node.isInteger() else node.getReal())
        if kind == libsbml.AST_NAME:
            name = node.getName()
            return local[name] if name in local else meaning.value(name)
        if kind == libsbml.AST_NAME_TIME:
            return meaning.time
        children = _operands(node)
        if kind == libsbml.AST_FUNCTION_RATE_OF and len(children) == 1:
            return self._rate(children[0], meaning, local)
        if kind == libsbml.AST_FUNCTION_DELAY and len(children) == 2:
            return meaning.delayed(children[0], self.graph(children[1], meaning, local), local)
        args = [self.graph(child, meaning, local) for child in children]
        if kind == libsbml.AST_FUNCTION:
            return self._call(node.getName(), args, meaning)
        if kind not in _OPERATORS:
            reason = f"{quote(libsbml.formulaToL3String(node))} is not supported. Remove it."
            raise JobError(self._field, reason)
        side = _EXCLUDES_ITS_TIME.get(kind)
        if self._is_trigger and len(args) == 2 and side is not None and args[side] is meaning.time:
            args[1 - side] = _just_after(args[1 - side])
        try:
            return as_expr(_OPERATORS[kind](*args))
        except (TypeError, IndexError, ValueError):
            reason = f"{quote(libsbml.formulaToL3String(node))} has the wrong number of arguments."
            raise JobError(self._field, f"{reason} Repair it.") from None

    def trigger(self, node: Any, meaning: Meaning) -> Expr:
        self._is_trigger = True
        try:
            return self.graph(node, meaning)
        finally:
            self._is_trigger = False

    def _rate(self, node: Any, meaning: Meaning, local: Mapping[str, Expr]) -> Expr:
        if node.getType() != libsbml.AST_NAME or (self._calls and node.getName() in local):
            raise JobError(self._field, "rateOf takes the id of a variable. Repair it.")
        return ZERO if node.getName() in local else meaning.rate(node.getName())

    def _call(self, name: str, args: Sequence[Expr], meaning: Meaning) -> Expr:
        function = self._functions.get(name)
        if function is None or function.getBody() is None:
            raise JobError(self._field, f"the function {quote(name)} has no definition. Add one.")
        names = [function.getArgument(at).getName() for at in range(function.getNumArguments())]
        if len(names) != len(args) or self._calls > limits.FILE_DEPTH:
            cause = "calls itself" if len(names) == len(args) else f"takes {len(names)} arguments"
            raise JobError(self._field, f"the function {quote(name)} {cause}. Repair it.")
        self._calls += 1
        try:
            return self.graph(function.getBody(), meaning, dict(zip(names, args, strict=True)))
        finally:
            self._calls -= 1


def _just_after(moment: Expr) -> Expr:
    return moment + _JUST_AFTER * call("max", call("abs", moment), 1)


def _operands(node: Any) -> list[Any]:
    """libsbml makes a long sum a deep chain of pairs, which must not cost a level each."""
    kind, later = node.getType(), []
    is_chain = kind in (libsbml.AST_PLUS, libsbml.AST_TIMES)
    while is_chain and node.getNumChildren() == 2 and node.getChild(0).getType() == kind:
        later.append(node.getChild(1))
        node = node.getChild(0)
    return [*map(node.getChild, range(node.getNumChildren())), *reversed(later)]
