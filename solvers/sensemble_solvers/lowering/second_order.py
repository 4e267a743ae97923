"""Second derivatives, as the first derivatives of another problem. So every engine has them.

That problem also carries s = (∂y/∂p) v for a direction v, as states of its own:

    ds/dt = (∂f/∂y) s + (∂f/∂p) v,    s⁺ = (∂G/∂y) s + (∂G/∂p) v + (saltation term),

and its objective is w L + (∂L/∂p) v. With w = 0 its gradient is the Hessian times v. The map of s
has a saltation term in turn, also at a kink: the rates are continuous there, but not those of s.
A problem without an objective gains the slopes of its outputs along v, as further outputs.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from ..errors import JobError
from ..problem import Jumps, Problem
from ..symbolic import shaped
from ..symbolic.derivatives import tangents
from ..symbolic.functions import RULES, is_small_power
from ..symbolic.graph import (
    ZERO,
    Expr,
    Substitution,
    apply,
    filled,
    is_zero,
    largest,
    substitute,
    symbol,
    symbols_like,
    walk,
    where,
)
from .events.jumps import shifts_of_states
from .task import Task


def with_second_derivatives(task: Task) -> Task:
    """As it is, it gives what `task` does. `Task.along` gives it a direction."""
    if task.outline.shared:
        reason = "second derivatives by shared parameters are not yet derived."
        raise JobError("analysis.shared", f"{reason} List them under wrt.")
    if task.problem.has_array_kinks:
        raise JobError(
            "model.equations",
            "second derivatives across the kinks of a large array, as of relu, are not yet derived."
            " Use a smooth function, such as softplus or tanh.",
        )
    if task.problem.recall:
        reason = "second derivatives are not yet derived for a model with delay()."
        raise JobError("analysis.kind", f"{reason} Take differences of its gradient.")
    equations = replace(task.equations, problem=_differentiated(task.problem), is_second_order=True)
    return replace(task, equations=equations, atol=task.atol * 2)


@functools.lru_cache(maxsize=32)
def _differentiated(problem: Problem) -> Problem:
    """Its further inputs are v and then w."""
    first, directions = problem.input_count, problem.directions
    seeds = [x for x in walk(directions.seeds.values()) if x.op == "input_seed"]
    given = {x: symbol("input", first + x.index, x.size) for x in seeds}
    moves = dict(
        zip(directions.leaves, substitute([*directions.seeds.values()], given), strict=True)
    )
    length = _length(moves)
    carried = symbols_like("state", problem.states, problem.state_count)
    moves = {x: move / length for x, move in moves.items()}
    moves |= zip(problem.states, carried, strict=True)

    def along(roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return filled(substitute(tangents(roots, moves), _exact_powers(roots)), roots)

    objective, jumps, rates = problem.objective, problem.jumps, along(problem.rates)
    outputs = problem.outputs
    weight = symbol("input", first + len(problem.wrt))

    def slopes_of(parts: Sequence[Expr]) -> list[Expr]:
        return [length * slope for slope in along(substitute(parts, _plain_squares(parts)))]

    if objective:
        parts = objective.term, objective.final
        pairs = zip(parts, slopes_of(parts), strict=True)
        term, final = (where(weight, weight * part, 0) + slope for part, slope in pairs)
        objective = replace(objective, term=term, final=final)
    else:
        outputs = (*outputs, *slopes_of(outputs))
    if jumps:
        after = filled(substitute(along(jumps.states), {x: x.args[0] for x in jumps.delays}), rates)
        slopes = [*jumps.slopes, *along(jumps.slopes)] or [*problem.rates, *rates]
        jumps = replace(jumps, states=(*jumps.states, *_saltated(jumps, slopes, after)))
    if noise := problem.noise:
        count, factors = (
            problem.state_count,
            dict(zip(noise.factors, along(noise.factors), strict=True)),
        )
        sources = ((*own, *((row + count, factors[g]) for row, g in own)) for own in noise.sources)
        noise = replace(noise, sources=tuple(sources))
    return replace(
        problem,
        input_count=weight.index + 1,
        initial=(*problem.initial, *along(problem.initial)),
        rates=(*problem.rates, *rates),
        outputs=outputs,
        objective=objective,
        jumps=jumps,
        algebraic=(*problem.algebraic, *(z + problem.state_count for z in problem.algebraic)),
        noise=noise,
    )


def _length(moves: dict[Expr, Expr]) -> Expr:
    """v is divided by this, so that s has a first derivative's tolerance, however long v is."""
    shares = [
        apply("abs", move) / apply("maximum", apply("abs", x), 1) for x, move in moves.items()
    ]
    extremes = (shaped.flat(shaped.extreme("maximum", shaped.shaped(x, (x.size,)))) for x in shares)
    length = largest(extremes)
    return apply("stop_gradient", where(is_zero(length), 1, length))


def _plain_squares(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    """|x|^2 is smooth, but the slope of |x| at 0 would leave it without curvature there."""
    found: dict[Expr, Expr] = {}
    for node in walk(roots):
        if node.op in ("pow", "multiply") and (base := node.args[0]).op == "abs":
            is_square = node.args[1].number == 2 if node.op == "pow" else node.args[1] is base
            found |= {node: base.args[0] ** 2} if is_square else {}
    return found


def _exact_powers(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    """The usual slope of x^n has a branch of its own at x = 0, which has no slope in turn."""
    found = {}
    for node in walk(roots):
        if node.op == "pow" and not is_small_power(node.args[1].number):
            x, n = node.args
            found[RULES["pow"].partials(node, x, n)[0]] = where(is_zero(n), 0, n * x ** (n - 1))
    return found


def _saltated(jumps: Jumps, slopes: Sequence[Expr], after: Sequence[Expr]) -> Sequence[Expr]:
    """`slopes` are those of y and of s, and `after` the values of s after a jump."""
    if jumps.moment is ZERO:
        return after
    states = symbols_like("state", slopes)
    plain = [y.args[0] if y.op == "saltation" else y for y in jumps.states]
    changes = dict(zip(states, [*plain, *after], strict=True))
    changes |= {symbol("discrete", at): value for at, value in enumerate(jumps.discrete)}
    count = len(after)
    shifts = shifts_of_states(states, slopes, jumps.direction, Substitution(changes), jumps.is_last)
    pairs = zip(after, shifts[count:], strict=True)
    return filled([apply("saltation", s, jumps.moment, by) for s, by in pairs], after)
