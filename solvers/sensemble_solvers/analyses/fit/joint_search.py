"""The least of a summed loss, by rounds of SciPy's L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995).

Each round starts from the best point so far, in new units. Where the Hessian is affordable, its
diagonal gives those, and a Newton step between the rounds settles what L-BFGS-B is slow to find.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from .arrowhead import Arrowhead
from .descent import Termination
from .summed_loss import SummedLoss, Trial

MOST_FOR_HESSIAN = 50
"""Of one member's parameters and the shared ones together. It takes two solves for each."""
_MEMORY, _CALM_SOLVES, _FEWEST_IN_A_ROUND = 20, 10, 20
_PROBE, _WALL = 1e-3, 1e3


class _RoundOverError(Exception):
    pass


class JointSearch:
    def __init__(
        self, loss: SummedLoss, start: Trial, most_solves: int, report: Callable[[float], None]
    ) -> None:
        """`report` is told the share of the solves that is spent."""
        self._loss, self._most, self._report = loss, most_solves, report
        self.best, self.solves, self._rtol = start, 0, loss.task.rtol
        self._count = loss.shape[1] + len(loss.split(start.place)[1])
        self._is_held = np.zeros(len(start.place), bool)
        """For one round, so that the others can slide along the edge of what can be solved."""
        self.has_hessian = self._count <= MOST_FOR_HESSIAN

    def run(self) -> Termination:
        units = self._natural_units()
        most = max(4 * self._count, _FEWEST_IN_A_ROUND) if self.has_hessian else self._most
        while self.solves < self._most:
            before, was_held = self.best, self._is_held
            self._descend(units, min(self.solves + most, self._most))
            units = self._natural_units()
            if self.has_hessian:
                units, is_settled = self._newton(units)
                if is_settled:
                    return Termination.CONVERGED
            is_stuck = self._is_calm(before) and not (self._is_held & ~was_held).any()
            if is_stuck and self.solves < self._most:
                return Termination.CONVERGED if self._is_level(units) else Termination.STALLED
        return Termination.ITERATION_LIMIT

    @property
    def _noise(self) -> float:
        """The solver's error hides a smaller gain."""
        return self._rtol * abs(self.best.loss)

    def _is_calm(self, since: Trial) -> bool:
        """Where the least loss is 0, no gain is small beside it, and so the move counts too."""
        moved = np.abs(self.best.place - since.place)
        is_still = (moved <= self._rtol * self._loss.sizes(since.place)).all()
        return bool(since.loss - self.best.loss <= self._noise or is_still)

    def _natural_units(self) -> Any:
        """The loss bends by a shared parameter as by one of every member's."""
        units = self._loss.sizes(self.best.place)
        self._loss.split(units)[1][:] /= np.sqrt(self._loss.shape[0])
        return units

    def _try(self, place: Any) -> Trial:
        self._report(self.solves / self._most)
        trial = self._loss.at(np.clip(place, self._loss.low, self._loss.high))
        self.solves += 1
        self.best = trial if trial.loss < self.best.loss else self.best
        return trial

    def _descend(self, units: Any, last_solve: int) -> None:
        loss, first = self._loss, self.best
        is_free = loss.is_free(first) & ~self._is_held
        # With this factor the first step, which is down the gradient, is a unit long.
        if not (steepness := np.linalg.norm(first.gradient * units * is_free)):
            return
        low, high = (loss.low - first.place) / units, (loss.high - first.place) / units
        low[self._is_held] = high[self._is_held] = 0
        mark, marked_at = first, self.solves

        def evaluate(x: Any) -> tuple[float, Any]:
            nonlocal mark, marked_at
            is_due = self.solves >= marked_at + _CALM_SOLVES
            if self.solves >= last_solve or (is_due and self._is_calm(mark)):
                raise _RoundOverError
            if is_due:
                mark, marked_at = self.best._replace(arrays={}), self.solves
            place = np.where(
                x <= low, loss.low, np.where(x >= high, loss.high, first.place + units * x)
            )
            place = np.where(self._is_held, first.place, place)
            trial = self._try(place) if x.any() else first
            value, gradient = trial.loss, trial.gradient
            rise = abs(self.best.gradient @ (place - self.best.place))
            if not value <= self.best.loss + _WALL * rise:
                # A member failed, or blew up, from which a line search would learn only to stay.
                # This parabola stands in for the loss, and has its least a quarter of the way here.
                value, gradient = self.best.loss + rise, -3 * self.best.gradient
            return value / steepness, gradient * units / steepness

        options = {
            "maxcor": _MEMORY,
            "ftol": 0,
            "gtol": 0,
            "maxiter": self._most,
            "maxfun": self._most,
        }
        bounds = Bounds(low, high) if np.isfinite([low, high]).any() else None
        with contextlib.suppress(_RoundOverError):
            minimize(
                evaluate,
                np.zeros_like(units),
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options=options,
            )

    def _newton(self, units: Any) -> tuple[Any, bool]:
        """One step. Gives better units, and whether no more could be gained."""
        first = self.best
        hessian = Arrowhead(self._loss, first, is_free := self._loss.is_free(first))
        self._is_held = hessian.is_blocked
        if not hessian.is_known:
            return units, False
        step, sizes = hessian.newton_step(first.gradient), self._loss.sizes(first.place)
        promised = -first.gradient @ step / 2
        is_slight = promised <= self._noise or (np.abs(step) <= self._rtol * sizes).all()
        # The step leaves flat directions out, and the loss may still slope along those.
        slopes = np.abs(first.gradient * sizes * is_free)
        is_slight &= slopes.max() <= 10 * np.sqrt(self._rtol) * abs(first.loss)
        # One member far from its best would otherwise spoil the step for all.
        (own, _), (reach, shared_reach) = map(self._loss.split, (step, np.abs(step / sizes)))
        own /= reach.max(axis=1, keepdims=True, initial=1)
        step /= shared_reach.max(initial=1)
        for share in (1,) if is_slight else (1, 0.25, 0.05):
            if self.solves >= self._most or self._try(first.place + share * step).loss < first.loss:
                break
        if (is_felt := hessian.scale > 0).any():
            better = hessian.scale / np.median(hessian.scale[is_felt] / units[is_felt])
            units = np.where(is_felt, better, units)
        return units, bool(is_slight)

    def _is_level(self, units: Any) -> bool:
        """Whether the least loss down the gradient is as near as the solver's error can tell."""
        first = self.best
        slopes = first.gradient * units * self._loss.is_free(first)
        if (slope := np.linalg.norm(slopes)) <= 10 * np.sqrt(self._rtol) * abs(first.loss):
            return True
        direction = -units * slopes / slope
        probe = self._loss.at(
            np.clip(first.place + _PROBE * direction, self._loss.low, self._loss.high)
        )
        bend = (probe.gradient - first.gradient) @ direction / _PROBE
        return bool(np.isfinite(probe.loss) and slope <= min(100 * self._rtol, _PROBE / 10) * bend)
