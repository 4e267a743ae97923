"""Switches that make a rate jump, such as `where(y > 1, 0, k)`.

When the moment of a jump moves with a parameter, the derivative has a term that the sensitivity
equations lack. No engine adds that term, so such a derivative must never be returned.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..errors import JobError
from ..symbolic.graph import (
    NAN,
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    evaluate,
    substitute,
    symbol,
    symbols,
    walk,
    where,
)
from ..symbolic.numeric import EQUALITIES, SWITCHES, THRESHOLDS

_ROUNDING = 1e-6
_IN_A_RUN = frozenset({"state", "time"})


class _Jump(NamedTuple):
    switch: Expr
    """Its value changes at the jump."""
    is_real: Expr
    """Whether the rate differs between the two sides, for the member and the state at hand."""
    is_likely: bool = True


def guard_switches(
    initial: Sequence[Expr],
    rates: Sequence[Expr],
    fields: Sequence[str],
    wrt: Mapping[int, str],
    start: Expr,
) -> tuple[list[Expr], list[str], list[str]]:
    """Rates that turn NaN past a moving jump, warnings, and notes for members that stop so."""
    guarded, warnings, notes = list(rates), {}, {}
    if not any(node.op in (*SWITCHES, *EQUALITIES, "abs", "atan2") for node in walk(rates)):
        return guarded, [], []
    moving = _moving(initial, rates, wrt)
    at_start = dict(zip(symbols("state", len(rates)), initial, strict=True)) | {TIME: start}
    for index, (rate, field) in enumerate(zip(rates, fields, strict=True)):
        for node in walk([rate]):
            if node.op in EQUALITIES and not moving.isdisjoint(walk([node])):
                warnings[field, "=="] = (
                    f"{field} tests for equality something that wrt moves. Where the two are equal,"
                    " the derivative is only that of the branch taken. Use a value just beside it."
                )
            if not (jump := _jump_at(node, rate)):
                continue
            moved_by = [leaf for leaf in walk([jump.switch]) if leaf in moving]
            if moved_by and jump.is_likely and "state" not in jump.switch.kinds:
                raise _moving_jump(field, wrt[moved_by[0].index])
            if moved_by:
                has_flipped = apply("not_equal", jump.switch, *substitute([jump.switch], at_start))
                guarded[index] += where(apply("logical_and", has_flipped, jump.is_real), NAN, 0)
                notes[field] = (
                    f"{field} may jump when something crosses a threshold. This version cannot"
                    " differentiate across that, so a member that gets there stops with status 4."
                    " Smooth the switch with tanh, or use kind solve."
                )
            elif jump.is_likely and "time" in jump.switch.kinds:
                warnings[field, "t"] = (
                    f"{field} jumps in time. Steps do not aim for such jumps, so a pulse shorter"
                    " than a step can be missed. Set solver.max_step below its length."
                )
    return guarded, list(warnings.values()), list(notes.values())


def _moving_jump(field: str, name: str) -> JobError:
    return JobError(
        field,
        f"it jumps at a time that depends on {name!r}, and this version cannot differentiate by"
        f" the time of a jump. Leave {name} out of analysis.wrt, or smooth the switch with tanh.",
    )


def _jump_at(node: Expr, rate: Expr) -> _Jump | None:
    """None unless `node` is a switch that can flip during a run and make `rate` jump."""
    if not node.kinds & _IN_A_RUN:
        return None
    if node.op in THRESHOLDS:
        return _between_sides(rate, node, node.args[0], node.args[1], (ZERO, ONE))
    match node.op:
        case "sign":
            return _between_sides(rate, node, node.args[0], ZERO, (-ONE, ONE))
        case "floor" | "ceil":
            return _Jump(node, ONE)
        case "atan2":  # It jumps by 2 pi across the negative axis.
            return _Jump(apply("less", node.args[0], 0), apply("less", node.args[1], 0), False)
        case "abs" if _divides_zero_by_zero(rate, node.args[0]):  # As v/abs(v) does.
            return _Jump(apply("less", node.args[0], 0), ONE)
    return None


def _between_sides(
    rate: Expr, switch: Expr, a: Expr, b: Expr, sides: Sequence[Expr]
) -> _Jump | None:
    threshold = {a: b} if a.kinds & _IN_A_RUN else {b: a}

    def at_threshold(simplify: Callable[[Expr, list[Expr]], Expr]) -> list[Expr]:
        return [evaluate([rate], lambda x: x, simplify, threshold | {switch: s})[0] for s in sides]

    below, above = at_threshold(_cancelling)
    if below is above:
        return None
    size = apply("abs", below) + apply("abs", above)
    is_same = apply("less", apply("abs", above - below), _ROUNDING * size)
    is_same = apply("logical_or", is_same, apply("equal", above, below))
    is_likely = operator.is_not(*at_threshold(_cancelling_powers))
    return _Jump(switch, apply("logical_not", is_same), is_likely)


def _cancelling(node: Expr, args: list[Expr]) -> Expr:
    if node.op == "subtract" and args[0] is args[1]:
        return ZERO
    if node.op == "divide" and args[0] is ZERO and args[1].number is None:
        return ZERO
    if node.op == "multiply" and ZERO in args and any(arg.op == "log" for arg in node.args):
        return ZERO  # The limit of x*log(x).
    return apply(node.op, *args)


def _cancelling_powers(node: Expr, args: list[Expr]) -> Expr:
    """Takes 0^n for 0, which it is for nearly every n that a model has."""
    is_power_of_zero = node.op == "pow" and args[0] is ZERO and args[1].number is None
    return ZERO if is_power_of_zero else _cancelling(node, args)


def _divides_zero_by_zero(rate: Expr, vanishing: Expr) -> bool:
    values = {vanishing: ZERO}
    evaluate([rate], lambda leaf: leaf, _cancelling, values)
    return any(n.op == "divide" and all(values.get(a) is ZERO for a in n.args) for n in values)


def _moving(initial: Sequence[Expr], rates: Sequence[Expr], wrt: Mapping[int, str]) -> set[Expr]:
    """The inputs in `wrt`, and the states that they can reach."""
    readers: dict[Expr, list[Expr]] = {}
    for index, pair in enumerate(zip(initial, rates, strict=True)):
        for node in walk(pair):
            if not node.args:
                readers.setdefault(node, []).append(symbol("state", index))
    pending = [symbol("input", index) for index in wrt]
    moving = set(pending)
    while pending:
        reached = set(readers.get(pending.pop(), ())) - moving
        moving |= reached
        pending += reached
    return moving
