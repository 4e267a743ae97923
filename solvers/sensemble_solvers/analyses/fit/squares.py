"""The part of a loss that reads data, computed on the host from a kernel's outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...lowering import Task
from ...symbolic.graph import Expr, evaluate
from ...symbolic.numeric import NUMPY_OPERATIONS


def least_squares(task: Task, arrays: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The loss, its gradient and Gauss-Newton's curvature, by member."""
    assert task.equations.residuals
    residuals, y, jacobian = task.equations.residuals, arrays["y"], arrays["jacobian"]
    compute, weights = computer(task, y), root_weights(task, y)
    rows = np.zeros((*weights.shape, 1 + jacobian.shape[-1]))
    for at, square in enumerate(residuals.squares):
        (rows[:, at, :, 0],) = compute([square.residual])
    for (at, output), expression in residuals.slopes.items():
        rows[:, at, :, 1:] += moved_by(compute([expression])[0], jacobian[:, :, output])
    rows *= weights[..., None]
    rows[weights == 0] = 0
    rows = rows.reshape(len(y), -1, rows.shape[-1])
    products = rows.swapaxes(1, 2) @ rows
    return products[:, 0, 0].copy(), 2 * products[:, 0, 1:], 2 * products[:, 1:, 1:]


def moved_by(slope: Any, moved: Any) -> Any:
    """The root of a state that rests at 0 has an infinite slope, but nothing moves it."""
    slope = np.asarray(slope)[..., None]
    return moved * (slope if np.isfinite(slope).all() else np.where(moved, slope, 0))


def root_weights(task: Task, y: Any) -> Any:
    """[member, square, time]. It is 0 where a datum is missing, and after a stop."""
    assert task.equations.residuals
    compute, is_reached = computer(task, y), ~np.isnan(y).all(axis=2)
    given = (
        compute([square.present, square.weight]) for square in task.equations.residuals.squares
    )
    return np.stack([np.where(is_reached & (a != 0), np.sqrt(b), 0) for a, b in given], axis=1)


def compared(task: Task, y: Any) -> dict[str, Any]:
    """`fitted` and `observed`, each [member, time, series]."""
    assert task.equations.residuals
    compute, comparisons = computer(task, y), task.equations.residuals.comparisons
    return {
        side: np.stack(
            [
                np.broadcast_to(x, y.shape[:2])
                for x in compute([getattr(c, side) for c in comparisons])
            ],
            axis=2,
        )
        for side in ("fitted", "observed")
    }


def computer(task: Task, y: Any) -> Callable[[Sequence[Expr]], list[Any]]:
    """It gives arrays that broadcast to [member, time]."""
    known: dict[Expr, Any] = {}
    data = [x for each in task.data for x in (np.moveaxis(each, 2, 0) if each.ndim > 2 else [each])]

    def leaf(node: Expr) -> Any:
        if node.number is not None:
            return np.float64(node.number)
        return np.asarray(y[:, :, node.index] if node.op == "stored" else data[node.index], float)

    return lambda roots: evaluate(roots, leaf, lambda n, args: NUMPY_OPERATIONS[n.op](*args), known)
