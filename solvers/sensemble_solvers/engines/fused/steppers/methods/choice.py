"""Whether `auto` takes the Taylor method, from the operations that a step of each method needs.

The two take about as many steps. A Runge-Kutta step evaluates every function at each of its stages.
A Taylor step evaluates it once, but each product of two series costs order² / 2 operations.
"""

import functools

from .....problem import Problem
from .....symbolic.functions import is_small_power
from .....symbolic.graph import Expr, moves, walk
from .dop853 import DOP853

_MOST_OPERATIONS = 400
"""A series is many times as long as the rates, and would be slow to compile."""
_SMOOTH_FUNCTIONS = frozenset({"exp", "log", "pow", "sin", "cos"})
_TESTS = frozenset({"less", "greater", "logical_and"})
"""Those that keep the base of a power from being slightly negative."""
_OPERATIONS_FOR_A_STATE = 100
"""Of combining the stages."""
_WORTH_THE_CHANGE = 0.7


@functools.lru_cache(maxsize=64)
def reason_for_series(problem: Problem, order: int) -> str | None:
    if problem.has_arrays or problem.operations > _MOST_OPERATIONS:
        return None
    moving = [node for node in walk(problem.rates) if node.args and moves(node)]
    nodes = [node for node in moving if node.op not in _TESTS]
    products = [_products(node) for node in nodes]
    if None in products:
        return None
    if not any(products) and len(nodes) == len(moving):
        return "the model is linear, so each term of its series costs one evaluation"
    # Derivatives triple each product of series, and need no further function.
    if problem.wrt or not any(map(_is_function, nodes)):
        return None
    series = sum(count * order**2 / 2 if count else order for count in products)
    stages = len(DOP853.stages) * problem.operations + _OPERATIONS_FOR_A_STATE * problem.state_count
    if series + 2 * problem.operations > _WORTH_THE_CHANGE * stages:
        return None
    return "it evaluates each power and exponential once a step"


def _is_function(node: Expr) -> bool:
    if node.op == "pow":
        return not is_small_power(node.args[1].number)
    return node.op in _SMOOTH_FUNCTIONS


def _may_have_corner(node: Expr) -> bool:
    """The series of (x²)^p goes on as x^2p where x changes sign, and two such corners can hide."""
    exponent = node.args[-1].number if node.op == "pow" else None
    if exponent is not None and exponent.is_integer():
        return False
    base = (part for part in walk(node.args[:1]) if part.args and moves(part))
    return any(part.op not in _TESTS and _products(part) != 0 for part in base)


def _products(node: Expr) -> int | None:
    """How many products of series it takes. None if it is better left to the stages."""
    if node.op in ("add", "subtract", "negative", "where"):
        return 0
    if node.op in ("multiply", "divide"):
        return int(moves(node.args[1]) and (node.op == "divide" or moves(node.args[0])))
    if node.op in ("pow", "log") and _may_have_corner(node):
        return None
    if node.op in _SMOOTH_FUNCTIONS:
        return 1 if node.op in ("exp", "log") else 2
    return None
