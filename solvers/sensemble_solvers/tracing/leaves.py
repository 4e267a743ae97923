"""Names for the leaves of a pytree and for a module's parameters. The bridges use the same."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import JobError


def leaf_name(path: Iterable[Any], letter: str) -> str:
    """`layers_0_weight` for `layers[0].weight`. `letter` begins one that would be no name."""
    name = re.sub(r"\W+", "_", "_".join(map(str, path)))
    return name if name.isidentifier() else f"{letter}{name}"


def by_name(leaves: Iterable[tuple[str, Any]], field: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, leaf in leaves:
        if name in found:
            raise JobError(field, f"two values would both be named {name!r}. Rename one.")
        found[name] = leaf
    return found


def tree_leaves(tree: Any, letter: str, field: str) -> dict[str, Any]:
    """In JAX's order."""
    import jax

    def keys(path: Any) -> list[str]:
        # Flax boxes each of its variables, and the box is no part of the name.
        is_boxed = len(path) > 1 and path[-1] == jax.tree_util.GetAttrKey("value")
        return [jax.tree_util.keystr((key,), simple=True) for key in path[: len(path) - is_boxed]]

    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return by_name(((leaf_name(keys(path), letter), leaf) for path, leaf in leaves), field)


def in_given_order(tree: Any, letter: str, field: str) -> dict[str, Any]:
    """JAX sorts a dict's keys, but the order of a model's names decides its results' axes."""
    parts = [{key: part} for key, part in tree.items()] if isinstance(tree, dict) else [tree]
    return by_name((x for part in parts for x in tree_leaves(part, letter, field).items()), field)


def module_leaves(
    named: Mapping[str, Any] | Iterable[tuple[str, Any]], field: str
) -> dict[str, Any]:
    """From PyTorch's dotted names."""
    pairs = named.items() if isinstance(named, Mapping) else named
    return by_name(((leaf_name([name], "p"), leaf) for name, leaf in pairs), field)
