"""The densities of priors. One that is truncated is p(x) / (F(upper) - F(lower)) in its bounds."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ...errors import JobError, quote
from .description import Prior
from .files import FIELD


class _Family(NamedTuple):
    numbers: tuple[str, ...]
    distribution: Callable[..., Any]
    slope: Callable[..., Any]
    """Of minus the logarithm of the density, from x and the numbers."""
    curvature: Callable[..., Any] = lambda *_: 0


class _Laplace(type(stats.laplace)):  # type: ignore[misc]
    """SciPy takes the logarithm of the density, which underflows in the tails."""

    def _logpdf(self, x: Any) -> Any:
        return -abs(x) - math.log(2)


def _gamma_slope(x: Any, shape: float, scale: float) -> Any:
    return 1 / scale - ((shape - 1) / x if shape != 1 else 0)


def _gamma_curvature(x: Any, shape: float, *_: float) -> Any:
    return (shape - 1) / x**2 if shape != 1 else 0


_FAMILIES = {
    "uniform": _Family(("low", "high"), lambda a, b: stats.uniform(a, b - a), lambda x, a, b: 0),
    "normal": _Family(
        ("mean", "deviation"), stats.norm, lambda x, m, s: (x - m) / s**2, lambda x, m, s: s**-2
    ),
    "laplace": _Family(("location", "scale"), _Laplace(), lambda x, m, s: np.sign(x - m) / s),
    "cauchy": _Family(
        ("location", "scale"),
        stats.cauchy,
        lambda x, m, s: 2 * (x - m) / (s**2 + (x - m) ** 2),
        lambda x, m, s: 2 * (s**2 - (x - m) ** 2) / (s**2 + (x - m) ** 2) ** 2,
    ),
    "gamma": _Family(
        ("shape", "scale"), lambda a, s: stats.gamma(a, scale=s), _gamma_slope, _gamma_curvature
    ),
    "chisquare": _Family(
        ("degrees",),
        stats.chi2,
        lambda x, n: _gamma_slope(x, n / 2, 2),
        lambda x, n: _gamma_curvature(x, n / 2),
    ),
    "exponential": _Family(("scale",), lambda s: stats.expon(scale=s), lambda x, s: 1 / s),
    "rayleigh": _Family(
        ("scale",),
        lambda s: stats.rayleigh(scale=s),
        lambda x, s: x / s**2 - 1 / x,
        lambda x, s: s**-2 + 1 / x**2,
    ),
}


class _Density:
    """Of the parameter, of its logarithm, or of its value on the estimation scale."""

    def __init__(self, prior: Prior) -> None:
        kind = prior.name.lower().replace("-", "")
        self.is_on_scale, self._is_of_log = (
            kind.startswith("parameterscale"),
            kind.startswith("log"),
        )
        name = kind.removeprefix("parameterscale").removeprefix("log")
        if (family := _FAMILIES.get(name)) is None:
            raise _refusal(prior, f"is not supported. Use one of {', '.join(_FAMILIES)}")
        if len(prior.numbers) != len(family.numbers):
            raise _refusal(
                prior, f"has the wrong count of numbers. Give {';'.join(family.numbers)}"
            )
        self._family, self._bounds = family, prior.truncation or (-math.inf, math.inf)
        self._numbers = self._inner(prior.numbers) if name == "uniform" else prior.numbers
        self._distribution = family.distribution(*self._numbers)
        self._log_mass = self._log_mass_between(*self._inner(self._bounds))
        if not math.isfinite(self._log_mass):
            raise _refusal(prior, "has no density within the bounds. Correct its numbers")

    def __call__(self, x: Any) -> tuple[Any, Any]:
        """Minus its logarithm, and the slope of that."""
        inner = self._inner(x)
        value = self._log_mass - self._distribution.logpdf(inner)
        slope = self._family.slope(inner, *self._numbers) + np.zeros_like(x)
        if self._is_of_log:
            value, slope = value + inner, (slope + 1) / x
        return np.where((x < self._bounds[0]) | (x > self._bounds[1]), math.inf, value), slope

    def curvature(self, x: Any) -> Any:
        """The second derivative of minus its logarithm."""
        own = self._family.curvature(self._inner(x), *self._numbers) + np.zeros_like(x)
        return (own / x - self(x)[1]) / x if self._is_of_log else own

    def _inner(self, x: Any) -> Any:
        return np.log(np.maximum(x, 0)) if self._is_of_log else x

    def _log_mass_between(self, low: float, high: float) -> float:
        """From the nearer tail, where the difference does not cancel."""
        own = self._distribution
        is_upper = own.cdf(low) > 0.5
        whole, part = own.logsf([low, high]) if is_upper else own.logcdf([high, low])
        return float(whole + np.log1p(-np.exp(part - whole)))


density_of = functools.lru_cache(maxsize=4096)(_Density)


def _refusal(prior: Prior, cause: str) -> JobError:
    return JobError(FIELD, f"the prior {quote(prior.name)} of {quote(prior.parameter)} {cause}.")
