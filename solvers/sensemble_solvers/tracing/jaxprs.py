"""Reading a JAX function of pytrees, through its jaxpr."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ..errors import JobError
from .jax_rules import NAMED_CALLS, RULES
from .leaves import in_given_order, tree_leaves
from .terms import Term
from .traces import Traced, Values, by_state, require_same_derivatives, stand_ins, written
from .whole_functions import whole
from .wholes import keeping_whole, operand

_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "remat2",
    "checkpoint",
)


def tree_values(states: Any, parameters: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By name. Flags, functions and whole numbers that a module holds stay as they are."""
    is_plain = isinstance(parameters, dict | list | tuple)

    def is_parameter(leaf: Any) -> bool:
        if isinstance(leaf, jax.Array | np.ndarray | np.generic):
            return bool(jnp.issubdtype(leaf.dtype, jnp.floating))
        own = (
            parameters.values() if isinstance(parameters, dict) else parameters if is_plain else ()
        )
        return type(leaf) is float or (type(leaf) is int and any(leaf is x for x in own))

    leaves = in_given_order(parameters, "p", "model.parameters")
    chosen = {name: leaf for name, leaf in leaves.items() if is_parameter(leaf)}
    return in_given_order(states, "y", "model.states"), chosen


def trace_jax(
    function: Callable[..., Any],
    trees: tuple[Any, Any],
    states: Values,
    parameters: Values,
    taken: Collection[str],
) -> Traced:
    """`trees` has the states and the parameters as they were given."""

    def rates(time: Any, point: Mapping[str, Any]) -> list[Any]:
        def filled(tree: Any, letter: str, names: Collection[str]) -> Any:
            leaves = tree_leaves(tree, letter, "model").items()
            own = [point[name] if name in names else leaf for name, leaf in leaves]
            return jax.tree.unflatten(jax.tree.structure(tree), own)

        found = function(time, filled(trees[0], "y", states), filled(trees[1], "p", parameters))
        named = tree_leaves(found, "y", "model")
        if named.keys() != states.keys() and isinstance(found, Mapping):
            reason = f"the function returns rates of {', '.join(named)}. Return the states' tree."
            raise JobError("model", reason)
        return [named[name] for name in (states if named.keys() == states.keys() else named)]

    @jax.jit
    def pullback(time: Any, point: Values, weights: Any) -> Any:
        def flat(point: Values) -> Any:
            return jnp.concatenate([*map(jnp.ravel, rates(time, point))], dtype=float)

        found, pull = jax.vjp(flat, point)
        return found, pull(weights)[0]

    values = {**states, **parameters}
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        try:
            closed = jax.make_jaxpr(rates)(np.float64(0), values)
        except JobError:
            raise
        except Exception as error:
            raise _refusal(error) from error
        with keeping_whole():
            found = _evaluate(closed, [Term("t"), *jax.tree.leaves(stand_ins(values))])
        traced = written(by_state(found, states), states, taken)
        require_same_derivatives(lambda *args: jax.device_get(pullback(*args)), traced, values)
    return traced


def _refusal(error: Exception) -> JobError:
    text = str(error).partition("\n")[0].rstrip(".")[:200]
    is_branch = isinstance(error, jax.errors.ConcretizationTypeError)
    remedy = "Use jnp.where in place of if." if is_branch else "It must work under jax.jit."
    return JobError("model", f"tracing f(t, y, p) raised {type(error).__name__}: {text}. {remedy}")


def _evaluate(closed: Any, args: Sequence[Any]) -> list[Any]:
    """From operands to operands. JAX itself computes whatever is constant."""
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(
        zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(closed, "consts", ()), *args), strict=True)
    )

    def read(variable: Any) -> Any:
        value = variable.val if isinstance(variable, Literal) else known[variable]
        is_key = jnp.issubdtype(variable.aval.dtype, jax.dtypes.extended)
        return (
            value if is_key or isinstance(value, Term) else np.asarray(value, variable.aval.dtype)
        )

    for equation in _live(jaxpr):
        found = _apply(equation, [*map(read, equation.invars)])
        known.update(zip(equation.outvars, found, strict=True))
    return [*map(read, jaxpr.outvars)]


def _live(jaxpr: Any) -> list[Any]:
    """The equations on which a result depends, so that a line which prints does no harm."""
    needed, found = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            found.append(equation)
    return found[::-1]


def _apply(equation: Any, args: list[Any]) -> list[Any]:
    primitive, options = equation.primitive, equation.params
    name, has_terms = primitive.name, any(isinstance(arg, Term) for arg in args)
    if name in _CALLS:
        inner = options.get("jaxpr") or options["call_jaxpr"]
        called = getattr(inner, "jaxpr", inner).debug_info.func_name
        if (
            name == "custom_jvp_call"
            and has_terms
            and _is_from_jax(inner)
            and called in NAMED_CALLS
        ):
            return [operand(NAMED_CALLS[called](*args))]
        return _evaluate(inner, args)
    if name == "cond":
        branches = [_evaluate(branch, args[1:]) for branch in options["branches"]]
        cases = zip(*branches, strict=True)
        return [operand(RULES["select_n"](None, *map(whole, (args[0], *each)))) for each in cases]
    if not has_terms:
        found = primitive.bind(*args, **options)
    elif name in RULES:
        found = RULES[name](equation, *map(whole, args))
    else:
        raise JobError(
            "model",
            f"the function uses JAX's {name}, which cannot be traced. Write it with arithmetic,"
            " jnp.where and the functions that expressions have.",
        )
    results = found if primitive.multiple_results else [found]
    return [*map(operand, results)] if has_terms else list(results)


def _is_from_jax(closed: Any) -> bool:
    """A user's own function may have the name of one of JAX's."""
    source: str = closed.jaxpr.debug_info.func_src_info
    return jax.__path__[0] in source
