"""Switches that make a rate jump, such as `where(y > 1, 0, k)`.

When the moment of a jump moves with a parameter, the derivative has a term that the sensitivity
equations lack. No engine adds that term, so such a derivative must never be returned.
"""

from collections.abc import Iterator, Mapping, Sequence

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

_THRESHOLDS = ("less", "less_equal", "greater", "greater_equal")
_SWITCHES = (*_THRESHOLDS, "sign", "floor", "ceil")


def guard_switches(
    initial: Sequence[Expr],
    rates: Sequence[Expr],
    fields: Sequence[str],
    wrt: Mapping[int, str],
    start: Expr,
) -> tuple[list[Expr], list[str], list[str]]:
    """Rates that turn NaN past a moving jump, warnings, and notes for members that stop so."""
    guarded, warnings, notes = list(rates), {}, {}
    if not (jumps := list(_jumps(rates))):
        return guarded, [], []
    moving = _moving(initial, rates, wrt)
    at_start = dict(zip(symbols("state", len(rates)), initial, strict=True)) | {TIME: start}
    for index, switch in jumps:
        field = fields[index]
        moved_by = [node for node in walk([switch]) if node in moving]
        if moved_by and "state" not in switch.kinds:
            name = wrt[moved_by[0].index]
            raise JobError(
                field,
                f"it jumps at a time that depends on {name!r}, and this version cannot"
                f" differentiate by the time of a jump. Leave {name} out of analysis.wrt, or"
                " smooth the switch with tanh.",
            )
        if moved_by:
            (first_value,) = substitute([switch], at_start)
            guarded[index] += where(apply("equal", switch, first_value), 0, NAN)
            notes[field] = (
                f"{field} jumps when a state crosses a threshold. This version cannot"
                " differentiate across that, so a member that gets there stops with status 4."
                " Smooth the switch with tanh, or use kind solve."
            )
        elif "time" in switch.kinds:
            warnings[field] = (
                f"{field} jumps in time. Steps do not aim for such jumps, so a pulse shorter"
                " than a step can be missed. Run one job for each stretch between jumps."
            )
    return guarded, list(warnings.values()), list(notes.values())


def _jumps(rates: Sequence[Expr]) -> Iterator[tuple[int, Expr]]:
    """Each switch that can flip during a run, with a rate that may jump when it does."""
    if not any(node.op in _SWITCHES for node in walk(rates)):
        return
    for index, rate in enumerate(rates):
        for node in walk([rate]):
            if node.op in _SWITCHES and node.kinds & {"state", "time"} and _may_jump(rate, node):
                yield index, node


def _may_jump(rate: Expr, switch: Expr) -> bool:
    """False only where both sides of the switch are provably one expression at the threshold."""
    if switch.op in _THRESHOLDS:
        (a, b), sides = switch.args, (ZERO, ONE)
    elif switch.op == "sign":
        (a, b), sides = (switch.args[0], ZERO), (-ONE, ONE)
    else:
        return True
    threshold = {a: b} if a.kinds & {"state", "time"} else {b: a}
    below, above = (
        evaluate([rate], lambda leaf: leaf, _cancelling, threshold | {switch: side})[0]
        for side in sides
    )
    return below is not above


def _cancelling(node: Expr, args: list[Expr]) -> Expr:
    if node.op == "subtract" and args[0] is args[1]:
        return ZERO
    if node.op in ("divide", "pow") and args[0] is ZERO and args[1].number is None:
        return ZERO
    return apply(node.op, *args)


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
