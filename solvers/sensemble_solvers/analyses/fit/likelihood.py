"""A normal or Laplace likelihood, computed on the host from a kernel's outputs and Jacobian.

With z = w^(1/p) r, the loss is the sum of |z|^p and of a rest that normalises it. For p = 2 the
search has Gauss-Newton's curvature in z. For p = 1 it has that of the parabola z^2 / 2|z_0|, which
lies above the kink, as in iteratively reweighted least squares.
"""

from typing import Any

import numpy as np

from ...lowering import Task
from ...symbolic.graph import ZERO
from .squares import computer, moved_by


def likelihood(task: Task, y: Any, jacobian: Any, is_fisher: bool) -> tuple[Any, Any, Any]:
    """The loss, its gradient, and the search's curvature or the Fisher information, by member."""
    residuals, compute = task.equations.residuals, computer(task, y)
    assert residuals
    misfits, is_reached = residuals.misfits, ~np.isnan(y).all(axis=2)
    roots = [*(x for each in misfits for x in (each.weight, each.residual)), residuals.rest]
    slopes = np.zeros((len(roots), *y.shape[:2], jacobian.shape[-1]))
    for (at, output), expression in residuals.slopes.items():
        slopes[at] += moved_by(compute([expression])[0], jacobian[:, :, output])
    by_rest = np.where(is_reached[..., None], slopes[-1], 0)
    loss = np.where(is_reached, compute([residuals.rest])[0], 0).sum(axis=1)
    gradient = by_rest.sum(axis=1)
    curvature = of_noise = by_noises = of_absolutes = np.zeros(())
    for at, (*own, power) in enumerate(misfits):
        present, weight, residual = compute(own)
        is_there = (is_reached & (present != 0) & (weight != 0))[..., None]
        weight, residual = (np.asarray(x)[..., None] for x in (weight, residual))
        root = weight ** (1 / power)
        z = np.where(is_there, root * residual, 0)
        by_mean = np.where(is_there, root * slopes[2 * at + 1], 0)
        by_noise = np.where(is_there, slopes[2 * at] / (power * weight), 0)
        by_z, size = by_mean + z * by_noise, np.abs(z)
        floor = 0.1 * task.rtol * size.mean(axis=1, keepdims=True) + 1e-100
        bend = 2 if power == 2 else 1 / np.maximum(size, floor)
        loss = loss + (size**power).sum(axis=(1, 2))
        gradient = gradient + (bend * z * by_z).sum(axis=1)
        if not is_fisher:
            curvature = curvature + _gram(np.sqrt(bend) * by_z) + (power - 1) * _gram(by_noise)
            continue
        of_noise, by_noises = of_noise + power * _gram(by_noise), by_noises + by_noise
        if power == 2:
            curvature = curvature + 2 * _gram(by_mean)
        elif residuals.rest is ZERO:  # Nothing says how large the noise is.
            of_absolutes = np.array(np.nan)
        elif "data" in misfits[at].residual.kinds:
            of_absolutes = of_absolutes + _gram(by_mean)
    if is_fisher:
        # The loss may be a multiple of the negative log-likelihood, as -2 log L is.
        multiple = -(by_rest * by_noises).sum(axis=(1, 2)) / np.square(by_noises).sum(axis=(1, 2))
        multiple = np.where(multiple > 0, multiple, 1)[:, None, None]
        curvature = curvature + multiple * of_noise + of_absolutes / multiple
    return loss, gradient, curvature


def _gram(rows: Any) -> Any:
    return rows.swapaxes(1, 2) @ rows
