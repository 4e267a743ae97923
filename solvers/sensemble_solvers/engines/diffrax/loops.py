"""Control flow for code that is written for one member and mapped over the axis `MEMBERS`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

MEMBERS = "members"


def _anyone(condition: Any) -> Any:
    return lax.pmax(condition.astype(jnp.int32), MEMBERS) > 0


def while_any(wanted: Callable[[Any], Any], body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """Repeat `body(carry, wanted(carry))` until no member wants it. The body masks itself.

    A condition of the member's own would have JAX copy every buffer in the carry at every turn.
    """
    return lax.while_loop(
        lambda now: _anyone(wanted(now)), lambda now: body(now, wanted(now)), carry
    )


def where_wanted(wanted: Any, change: Callable[[], Any], unchanged: Any) -> Any:
    """As `choose`, but it computes nothing while no member wants it."""
    return lax.cond(_anyone(wanted), lambda: choose(wanted, change(), unchanged), lambda: unchanged)


def choose(condition: Any, a: Any, b: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), a, b)


def put(condition: Any, buffers: Any, index: Any, values: Any) -> Any:
    """Write in place where `condition` holds."""

    def write(buffer: Any, value: Any) -> Any:
        return buffer.at[jnp.where(condition, index, len(buffer))].set(value, mode="drop")

    return jax.tree.map(write, buffers, values)


class JaxArithmetic:
    where: Any = staticmethod(jnp.where)
    minimum: Any = staticmethod(jnp.fmin)
    maximum: Any = staticmethod(jnp.fmax)

    @staticmethod
    def power(base: Any, exponent: float) -> Any:
        return jnp.clip(base, 1e-36, 1e36) ** exponent
