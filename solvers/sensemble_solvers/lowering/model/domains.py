"""Roots and fractional powers of a value that is smaller than the solver's own error.

A state that decays to 0 is computed only to within its tolerance, on either side. So a negative
argument counts as 0 while it is within the error that the states may have. Further down it is NaN.
A quotient whose denominator has decayed in this way counts as infinite, as in 1/(1 + (K/c)^n).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...problem import Problem
from ...symbolic.bounds import LENGTH, Motion, Stretch, spread
from ...symbolic.graph import ONE, ZERO, Expr, apply, evaluate, number, summed, walk, where
from ...symbolic.intervals import larger
from ..frame import Frame

_ATOLS, _RTOLS = 100, 10
"""How many of each the error may be."""
_ROUGH = 0.03
"""The relative error that keeps a decaying value decaying."""
_FAR_BELOW = 1e-5
"""Leaves room for derivatives, which grow with the time beside the value."""
_SHORTEST = 2e-4
"""As a share of the span. A member whose steps are shorter gets a stiff method, which damps."""


def error_under_roots(frame: Frame, rates: Sequence[Expr], motion: Motion) -> Expr:
    """A squared error that makes x go on decaying below `atol`, until x^n is far below that too.

    At the edge of stability an explicit method leaves x near `atol`, and its root is far larger.
    """
    stretch, worst = Stretch(motion, lambda: frame.direction, has_remainder=False), ZERO
    for node in filter(_needs_positive, walk(rates)):
        x, n = node.args[0], _exponent(node)
        states = [y for y in _states(x) if motion.moves(y)]
        if states and not motion.moves(n) and (is_root := (n > 0) & (n < 1)) is not ZERO:
            size = stretch.end_size(x)
            noise = frame.rounding * spread(x, {y: apply("abs", y) for y in states})
            floor = (_FAR_BELOW * frame.atol(states[0])) ** (1 / n) + frame.negligible
            share = where(is_root, stretch.error(x) / (_ROUGH * size + noise + floor), 0)
            worst = larger(
                summed(larger(share * share, ZERO), share.size)
                if share.size > 1
                else share * share,
                worst,
            )
    return ZERO if worst is ZERO else where(_SHORTEST * frame.span < LENGTH, worst, 0)


def within_tolerance_of_domains(
    problem: Problem, frame: Frame, rates_by_state: Mapping[Expr, Expr]
) -> Problem:
    known: dict[Expr, Expr] = {}

    def rewrite(node: Expr, args: list[Expr]) -> Expr:
        x = node.args[0]
        if _needs_positive(node) and "state" in x.kinds and not _is_never_negative(x):
            is_fraction = apply("floor", args[1]) < args[1] if node.op == "pow" else ONE
            value = _in_domain(x, args[0], frame)
            if problem.has_derivatives and x.op == "state" and node in walk([rates_by_state[x]]):
                value = _flat_when_drained(value, _exponent(node), frame.atol(x))
            args[0] = where(is_fraction, value, args[0])
        return apply(node.op, *args)

    def mended(roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(evaluate(roots, lambda leaf: leaf, rewrite, known))

    objective, jumps = problem.objective, problem.jumps
    if objective:
        term, final = mended([objective.term, objective.final])
        objective = replace(objective, term=term, final=final)
    if jumps:
        crossed, ahead, moment, is_last = mended(
            [jumps.crossed, jumps.ahead, jumps.moment, jumps.is_last]
        )
        jumps = replace(jumps, moment=moment, is_last=is_last, delays=mended(jumps.delays))
        jumps = replace(jumps, slopes=mended(jumps.slopes))
        maps = mended(jumps.states), mended(jumps.discrete)
        jumps = replace(jumps, states=maps[0], discrete=maps[1], crossed=crossed, ahead=ahead)
    rates, outputs = mended(problem.rates), mended(problem.outputs)
    return replace(problem, rates=rates, outputs=outputs, objective=objective, jumps=jumps)


def has_domain(node: Expr) -> bool:
    """Whether it is NaN for a whole range of its argument."""
    bounded = ("log", "log1p", "log2", "log10", "asin", "acos", "acosh", "atanh")
    return node.op in bounded or _needs_positive(node)


def _needs_positive(node: Expr) -> bool:
    return node.op == "sqrt" or (node.op == "pow" and not (node.args[1].number or 0.5).is_integer())


def _exponent(node: Expr) -> Expr:
    return node.args[1] if node.op == "pow" else number(0.5)


def _in_domain(x: Expr, value: Expr, frame: Frame) -> Expr:
    """`value` is `x` with its own roots already mended."""
    above, below = _fraction(x)
    if "state" in below.kinds:
        is_nil, is_pole = (apply("abs", part) < _margin(part, frame) for part in (above, below))
        return where(value < 0, where(is_nil, 0, where(is_pole, math.inf, value)), value)
    noise = ZERO  # A difference that has come to rest on 0 can be left a few roundings above it.
    if any(node.op in ("add", "subtract") and "state" in node.kinds for node in walk([x])):
        noise = 0.25 * frame.rounding * spread(x, {y: apply("abs", y) for y in _states(x)})
    return where((value < noise) & (value > -_margin(x, frame)), 0, value)


def _flat_when_drained(x: Expr, n: Expr, atol: Expr) -> Expr:
    """In the last instant of x' = -x^n the slope is too steep for any step, and nothing is left."""
    least = where((n > 0) & (n < 1), (0.1 * atol) ** larger(1 / n, number(2)), 0)
    return where((x > 0) & (x < least), apply("stop_gradient", x), x)


def _fraction(root: Expr) -> tuple[Expr, Expr]:
    """Its numerator and its denominator."""

    def split(node: Expr, args: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
        if node.op not in ("multiply", "divide"):
            return node, ONE
        (a, b), (c, d) = args[0], args[1][:: -1 if node.op == "divide" else 1]
        return a * c, b * d

    return evaluate([root], lambda leaf: (leaf, ONE), split)[0]


def _states(x: Expr) -> list[Expr]:
    return [node for node in walk([x]) if node.op == "state"]


def _margin(x: Expr, frame: Frame) -> Expr:
    """Denominators count as exact: near their zero, a first-order error is larger than `x`."""
    if x.op == "state":
        return _ATOLS * frame.atol(x)
    sizes = {y: _margin(y, frame) + _RTOLS * frame.rtol * apply("abs", y) for y in _states(x)}
    return spread(x, sizes | {node.args[1]: ZERO for node in walk([x]) if node.op == "divide"})


def _is_never_negative(root: Expr) -> bool:
    def is_so(node: Expr, args: list[bool]) -> bool:
        match node.op:
            case "add" | "divide":
                return all(args)
            case "multiply":
                return all(args) or node.args[0] is node.args[1]
            case "pow":
                return args[0] or (node.args[1].number or 1) % 2 == 0
        return node.op in ("abs", "sqrt", "exp", "cosh")

    return evaluate([root], lambda leaf: leaf.number is not None and leaf.number >= 0, is_so)[0]
