"""Warnings of jumps in the rates at which no step stops, so that derivatives miss their motion."""

import math
from collections.abc import Callable, Collection, Sequence

from ...symbolic.graph import ONE, ZERO, Expr, moves, substitute, walk
from ...symbolic.numeric import EQUALITIES, THRESHOLDS
from .domains import has_domain

_STEPS = (*THRESHOLDS, "sign", "floor", "ceil")


def warnings_of_jumps(roots: Sequence[tuple[str, Expr]], moved: Collection[Expr]) -> list[str]:
    """Each root comes with its field. `moved` has the symbols that have derivatives."""
    every = walk(root for _, root in roots)
    if not any(x.op in EQUALITIES or _is_step_of_an_array(x) or _has_cut(x) for x in every):
        return []
    found = (
        f"{field} {warning}"
        for field, root in roots
        for suspects, warning in _UNSEEN_JUMPS.items()
        if any(node in moved for node in walk(suspects(root)))
    )
    return list(dict.fromkeys(found))


def warnings_of_rough_jumps(
    roots: Sequence[tuple[str, Expr]], factors: Sequence[Expr], moved: Collection[Expr]
) -> list[str]:
    """For a model with noise, whose steps stop at no switch."""
    found = (
        f"{field} compares or rounds something that wrt moves. If a value jumps there, a path's"
        " derivatives miss the jump. Smooth it with tanh, or write a kink with min, max or abs."
        for field, root in (*roots, *(("model.noise", factor) for factor in factors))
        if any(node in moved for node in walk(_jumps(root, _is_step)))
    )
    return list(dict.fromkeys(found))


def _equalities(root: Expr) -> list[Expr]:
    """A test for NaN or for infinity is none."""
    return [
        node
        for node in walk([root])
        if node.op in EQUALITIES
        and node.args[0] is not node.args[1]
        and not math.isinf(node.args[1].number or 0)
    ]


def _tests_of_domains(root: Expr) -> list[Expr]:
    """Tests for NaN that can turn true on the way."""
    return [
        node
        for node in walk([root])
        if node.op in EQUALITIES
        and node.args[0] is node.args[1]
        and any(has_domain(part) and moves(part) for part in walk([node]))
    ]


def _is_step(node: Expr) -> bool:
    return node.op in _STEPS and moves(node)


def _is_step_of_an_array(node: Expr) -> bool:
    return node.size > 1 and _is_step(node)


def _has_cut(node: Expr) -> bool:
    is_angle = node.op == "atan2" and node.size > 1 and moves(node.args[0])
    return is_angle and (node.args[1].number or 0) <= 0


def _cuts_of_arrays(root: Expr) -> list[Expr]:
    return [*filter(_has_cut, walk([root]))]


def _jumps_of_arrays(root: Expr) -> list[Expr]:
    return _jumps(root, _is_step_of_an_array)


def _jumps(root: Expr, is_step: Callable[[Expr], bool]) -> list[Expr]:
    """Those steps that some user does not join without a gap, as where(x > 0, x, 0.1*x) does."""
    pairs = [(arg, node) for node in walk([root]) for arg in node.args] + [(root, root)]
    return [step for step, user in pairs if is_step(step) and _has_gap(step, user)]


def _has_gap(step: Expr, user: Expr) -> bool:
    if step.op in ("floor", "ceil"):
        return True
    a, b = (*step.args, ZERO)[:2]
    edge = {a: b} if moves(a) else {b: a}
    sides = (-ONE, ONE) if step.op == "sign" else (ZERO, ONE)
    below, above = (substitute([user], edge | {step: side})[0] for side in sides)
    return below is not above


_UNSEEN_JUMPS = {
    _equalities: "tests for equality something that wrt moves. Where the two are equal, the"
    " derivative is only that of the branch taken. Use a value just beside it.",
    _tests_of_domains: "tests a root or a logarithm for NaN. If the rate jumps where that turns"
    " NaN, the derivatives miss the jump. Compare its argument, as in where(x > 0, log(x), 0).",
    _jumps_of_arrays: "compares or rounds the entries of a large array. If a value jumps there,"
    " the derivatives miss the jump. Smooth it with tanh, or write a kink with min, max or abs.",
    _cuts_of_arrays: "takes atan2 of a large array. If a value jumps where an angle passes pi, the"
    " derivatives miss the jump. Write the angle's sine and cosine as quotients, or use atan.",
}
