"""The noise model, as a function of simulated values y and their noise's scales s.

A measurement m on the scale h has the residual r = (h(m) - h(y)) / s, which is standard normal or
standard Laplace. Arrays are [member, measurement], and Jacobians have a last axis of parameters.
"""

import math
from typing import Any

import numpy as np

from .description import Description
from .scales import LOGARITHM_OF_BASE


class Noise:
    def __init__(self, problem: Description) -> None:
        own = [problem.observables[each.observable] for each in problem.measurements]
        self._measured = np.array([each.value for each in problem.measurements])
        self._base = np.array([LOGARITHM_OF_BASE[each.transformation] for each in own])
        self._is_laplace = np.array([each.distribution == "laplace" for each in own])

    @np.errstate(all="ignore")
    def residuals(self, y: Any, sigma: Any) -> Any:
        logged = np.log(self._measured / y) / self._base
        return np.where(self._base, logged, self._measured - y) / sigma

    @np.errstate(all="ignore")
    def negative_log_likelihood(self, y: Any, sigma: Any) -> Any:
        r = self.residuals(y, sigma)
        misfit = np.where(self._is_laplace, abs(r) + math.log(2), (r**2 + math.log(math.tau)) / 2)
        return (misfit + np.log(sigma * self._stretch(self._measured))).sum(1)

    @np.errstate(all="ignore")
    def fisher(self, y: Any, sigma: Any, dy: Any, dsigma: Any) -> Any:
        """The sum of (dh dh' + c ds ds') / s^2, with c = 2 for normal noise and 1 for Laplace."""
        of_mean = dy / (sigma * self._stretch(y))[..., None]
        of_scale = dsigma * (np.where(self._is_laplace, 1, math.sqrt(2)) / sigma)[..., None]
        return sum(each.swapaxes(1, 2) @ each for each in (of_mean, of_scale))

    def _stretch(self, y: Any) -> Any:
        """1 / h'(y)."""
        return np.where(self._base, self._base * y, 1)
