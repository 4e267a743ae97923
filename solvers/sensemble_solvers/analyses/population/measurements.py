"""The likelihood of measurements that are normal with the mean f and the standard deviation s.

Minus its logarithm is l = log s + z²/2 with z = (DV - f)/s. Where DV is censored it is
-log(Φ(z_high) - Φ(z_low)). With a = ∇f/s and c = ∇s/s, both kinds have the derivatives

    ∇l = p a + q c,    ∇²l = p ∇²f/s + q ∇²s/s + (a, c) W (a, c)ᵀ,

for numbers p and q and a 2 by 2 matrix W.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...errors import JobError, quote
from ...lowering import Task
from ..observed import censoring_of


class Terms(NamedTuple):
    """Each [member, time, ...], and 0 where there is no measurement."""

    loss: Any
    slopes: Any
    """p and q."""
    curvature: Any
    """W."""
    information: Any
    """W's expectation, as in FOCE. For a censored measurement, its part that is never negative."""


class Measurements(NamedTuple):
    """Each [subject, time]."""

    value: Any
    censoring: Any
    """1 where the true value lies below `value`, -1 where it lies above, and else 0."""
    limit: Any
    """The other end of a censored value's range."""

    @property
    def is_present(self) -> Any:
        return ~np.isnan(self.value)

    def of(self, rows: Any) -> "Measurements":
        return Measurements(*(array[rows] for array in self))

    def terms(self, mean: Any, sd: Any) -> Terms:
        is_present = self.is_present
        z = np.where(is_present, (self.value - mean) / sd, 0)
        is_exact, squares = is_present.astype(float), z * z
        loss = np.where(is_present, np.log(abs(sd)) + 0.5 * squares, 0)
        moments = np.array([z, squares, is_exact, z, squares])
        information = _matrix(is_exact, 0 * z, 2 * is_exact)
        if (cut := self.censoring != 0).any():
            ends = (np.array([self.value[cut], self.limit[cut]]) - mean[cut]) / sd[cut]
            loss[cut], moments[:, cut] = _between(*np.sort(ends, axis=0))
            is_exact[cut], information[cut] = 0, _matrix(*moments[2:, cut])
        m0, m1, n0, n1, n2 = moments
        slopes = np.stack([-m0, is_exact - m1], axis=-1)
        return Terms(loss, slopes, _matrix(n0, n1 + m0, n2 + 2 * m1 - is_exact), information)


def _matrix(first: Any, between: Any, last: Any) -> Any:
    return np.stack([first, between, between, last], axis=-1).reshape(*first.shape, 2, 2)


def _between(low: Any, high: Any) -> tuple[Any, Any]:
    """ψ = -log(Φ(high) - Φ(low)), then Σ ψ_b z_b^k for k to 1, and Σ ψ_bc z_b^k z_c^m likewise."""
    from scipy.special import log_ndtr

    is_upper = low > -high  # In the upper tail Φ is 1 to rounding, so it is mirrored.
    near, far = log_ndtr(np.where(is_upper, -low, high)), log_ndtr(np.where(is_upper, -high, low))
    log_mass = near + np.log(-np.expm1(far - near))
    z = np.array([low, high])
    density = np.c_[[-1, 1]] * np.exp(-0.5 * z * z - 0.5 * math.log(2 * math.pi) - log_mass)
    p0, p1, p2, p3 = ((density * np.where(np.isinf(z), 0, z) ** k).sum(axis=0) for k in range(4))
    return -log_mass, [-p0, -p1, p0 * p0 + p1, p0 * p1 + p2, p1 * p1 + p3]


def measurements_of(task: Task) -> Measurements:
    subjects = task.origin.subjects
    assert subjects
    value, limit = subjects.observed("DV"), subjects.observed("LIMIT")
    censoring = censoring_of(subjects)
    limit = np.where(np.isnan(limit), np.copysign(np.inf, -censoring), limit)
    if np.isnan(value).all():
        raise JobError("records", "no observation has a DV, so there is nothing to fit. Add some.")
    if (is_empty := (censoring != 0) & (censoring * np.sign(value - limit) <= 0)).any():
        subject, at = np.argwhere(is_empty)[0]
        place = f"ID {quote((task.members.ids or [])[subject])} at {subjects.times[subject, at]:g}"
        remedy = "Put it below DV where CENS is 1, and above DV where CENS is -1."
        raise JobError("records", f"LIMIT leaves no room for the value of {place}. {remedy}")
    return Measurements(value, censoring, limit)
