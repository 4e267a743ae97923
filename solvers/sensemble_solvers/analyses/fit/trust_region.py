"""For many members at once: the best step of a quadratic model, within a radius and bounds."""

from typing import Any

import numpy as np

_LEAST_CURVATURE = 1e-13
"""As a share of the greatest. Less than this is rounding."""
_NEWTON_ROUNDS = 20
_SLACK = 1.05


def gain(gradient: Any, curvature: Any, step: Any) -> Any:
    """What the model says that the step takes off the loss."""
    return -np.vecdot(step, gradient + 0.5 * times(curvature, step))


def times(matrix: Any, vector: Any) -> Any:
    return np.einsum("nij,nj->ni", matrix, vector)


def outer(vector: Any) -> Any:
    return vector[:, :, None] * vector[:, None, :]


def made_positive(curvature: Any) -> Any:
    """With the sizes of its eigenvalues, found once its diagonal is scaled to 1."""
    own = np.sqrt(np.abs(np.diagonal(curvature, axis1=1, axis2=2)))
    scale = outer(np.where(own > 0, own, 1e-6 * own.max(axis=1, keepdims=True)))
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature / scale))
    return (vectors * np.maximum(np.abs(values), 1e-10)[:, None]) @ vectors.swapaxes(1, 2) * scale


def bounded_step(gradient: Any, curvature: Any, radius: Any, down: Any, up: Any) -> tuple[Any, Any]:
    """A step between `down` and `up`, and whether it is the model's minimum among those free."""
    is_free = ~((down >= 0) & (gradient > 0) | (up <= 0) & (gradient < 0) | (down >= up))
    step, is_whole = _step(gradient, curvature, radius, is_free)
    while (rows := np.flatnonzero(_is_blocked(step, down, up).any(axis=1))).size:
        is_free[rows] &= ~_is_blocked(step[rows], down[rows], up[rows])
        step[rows], _ = _step(gradient[rows], curvature[rows], radius[rows], is_free[rows])
        is_whole[rows] = False
    clipped = np.clip(step, down, up)
    is_inside = (clipped == step).all(axis=1)
    if is_inside.all():
        return step, is_whole
    reach = np.where(clipped == step, 1, clipped / step)
    shortened = np.where(reach == reach.min(axis=1, keepdims=True), clipped, 0)
    shortened += np.where(shortened == 0, step * reach.min(axis=1, keepdims=True), 0)
    is_better = gain(gradient, curvature, clipped) >= gain(gradient, curvature, shortened)
    return np.where(is_better[:, None], clipped, shortened), is_whole & is_inside


def _is_blocked(step: Any, down: Any, up: Any) -> Any:
    return (down >= 0) & (step < 0) | (up <= 0) & (step > 0)


def _step(gradient: Any, curvature: Any, radius: Any, is_free: Any) -> tuple[Any, Any]:
    """Levenberg and Marquardt's, with the damping that gives it the radius (More, 1978)."""
    curvature = curvature * (is_free[:, :, None] & is_free[:, None, :])
    gradient = gradient * is_free
    size = np.maximum(np.abs(curvature).max(axis=(1, 2)), np.abs(gradient).max(axis=1) / radius)
    size = np.where(size > 0, size, 1)[:, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature / size[..., None]))
    values = np.maximum(np.abs(values), _LEAST_CURVATURE)
    pull, damping = np.einsum("nij,ni->nj", vectors, gradient / size), np.zeros(len(radius))
    for _ in range(_NEWTON_ROUNDS):
        damped = values + damping[:, None]
        length = np.linalg.norm(along := pull / damped, axis=1)
        if not (is_long := length > _SLACK * radius).any():
            break
        change = (length / radius - 1) * length**2 / np.vecdot(along, along / damped)
        damping += np.where(is_long, change, 0)
    return -times(vectors, along) * is_free, damping == 0
