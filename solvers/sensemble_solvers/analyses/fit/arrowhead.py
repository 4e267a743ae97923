"""The Hessian of a summed loss, H = [[diag(A_i), B_i], [B_i^T, C]], for few parameters a member.

Members are independent, so moving one parameter of them all gives a column of every A_i. H is
inverted through the Schur complement S = C - sum_i B_i^T A_i^-1 B_i, in time linear in the members.
"""

from typing import Any

import numpy as np

from ...status import FIRST_FAILURE
from .summed_loss import SummedLoss, Trial

_LEAST_SHARE = 1e-3
"""Of a parameter in a flat direction, from which it counts as undetermined."""


class Arrowhead:
    """By central differences of exact gradients. What is not `is_free` is held where it is."""

    def __init__(self, loss: SummedLoss, trial: Trial, is_free: Any) -> None:
        self._loss, self._least = loss, min(100 * loss.task.rtol, 1e-4)
        self.is_blocked = np.zeros_like(is_free)
        """Whether a member fails just downhill of it."""
        own, cross, shared = self._blocks(trial)
        diagonal = np.concatenate([np.diagonal(own, 0, 1, 2).ravel(), np.diagonal(shared)])
        self.is_known = all(np.isfinite(block).all() for block in (own, cross, shared))
        self._is_free, is_felt = is_free, is_free & (np.abs(diagonal) > 0) & self.is_known
        self.scale = np.where(is_felt, np.abs(diagonal) ** -0.5, 0)
        """Brings the diagonal to 1. It is 0 for what is held, or has no effect."""
        left, right = loss.split(self.scale)
        own = np.nan_to_num(own * left[:, :, None] * left[:, None, :])
        cross = np.nan_to_num(cross * left[:, :, None] * right)
        self._own, self._own_flat = self._inverse(own)
        self._pull = self._own @ cross
        schur = np.nan_to_num(shared * np.outer(right, right))
        self._shared, self._shared_flat = self._inverse(
            schur - np.einsum("iwa,iwb->ab", cross, self._pull)
        )

    def _blocks(self, trial: Trial) -> tuple[Any, Any, Any]:
        loss, (members, count) = self._loss, self._loss.shape
        width = len(loss.split(trial.place)[1])
        own, cross = np.empty((members, count, count)), np.empty((members, count, width))
        shared, sizes = np.empty((width, width)), loss.sizes(trial.place)
        steps = loss.task.rtol ** (3 / 7) * np.where(
            loss.is_log, 1, np.clip(np.abs(trial.place), sizes / 30, sizes)
        )
        for at in range(count + width):
            moved = (
                slice(at, members * count, count) if at < count else [(members - 1) * count + at]
            )
            step = np.zeros_like(steps)
            step[moved] = steps[moved]
            up, down = (
                loss.at(np.clip(trial.place + s, loss.low, loss.high)) for s in (step, -step)
            )
            fails = [
                x.status >= FIRST_FAILURE if at < count else np.isnan(x.loss) for x in (up, down)
            ]
            self.is_blocked[moved] = np.where(trial.gradient[moved] < 0, *fails)
            apart = (up.place - down.place)[moved]
            apart = np.where(np.isfinite(up.loss + down.loss), np.where(apart, apart, 1), np.nan)
            by_own, by_shared = loss.split(up.gradient - down.gradient)
            if at < count:
                own[:, :, at] = by_own / apart[:, None]
            else:
                cross[:, :, at - count], shared[at - count] = by_own / apart, by_shared / apart
        return (own + own.swapaxes(1, 2)) / 2, cross, (shared + shared.T) / 2

    def _inverse(self, matrix: Any) -> tuple[Any, Any]:
        """With the projection on the directions that do not curve upward. A step goes downhill."""
        values, vectors = np.linalg.eigh(matrix)
        weights = (
            np.where(np.abs(values) > self._least, 1 / np.abs(values), 0),
            values <= self._least,
        )
        inverse, flat = ((vectors * x[..., None, :]) @ vectors.swapaxes(-1, -2) for x in weights)
        return inverse, flat

    def newton_step(self, gradient: Any) -> Any:
        by_own, by_shared = self._loss.split(gradient * self.scale)
        shared = self._shared @ (by_shared - np.einsum("iwa,iw->a", self._pull, by_own))
        own = (self._own @ by_own[..., None])[..., 0] - self._pull @ shared
        return -self.scale * np.concatenate([own.ravel(), shared])

    def variances(self) -> Any:
        """The inverse's diagonal: infinite along a flat direction, and NaN for what is held."""

        def diagonal(own: Any, shared: Any) -> Any:
            through = ((self._pull @ shared) * self._pull).sum(axis=2)
            return np.concatenate([(np.diagonal(own, 0, 1, 2) + through).ravel(), np.diag(shared)])

        # A shared parameter's unit is that of all the members together.
        is_open = diagonal(self._own_flat, self._shared_flat * self._loss.shape[0]) > _LEAST_SHARE
        _, shared = self._loss.split(is_open)
        shared[:] = np.diag(self._shared_flat) > _LEAST_SHARE
        found = np.where(is_open, np.inf, diagonal(self._own, self._shared) * self.scale**2)
        return np.where(self._is_free & self.is_known, found, np.nan)
