"""What the user should know of a population fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...result import Labels
from ...status import FIRST_FAILURE, Status, cause_and_remedy
from ..fit.descent import Termination
from ..fit.findings import UNFINISHED, some_of
from .estimation import Estimate
from .objective import Objective
from .residuals import MOST_DECORRELATED

_MOST_ERROR = 0.02
_NO_LIKELIHOOD = (
    "have a likelihood, or a derivative of it, that is not finite",
    "Look for a measurement whose sd is 0, as before the first dose under a proportional error, or"
    " whose mean is not a number, as after a stop.",
)


def of_subjects(ids: Sequence[Any], status: Any, counts: Any) -> list[str]:
    """`counts` are those of each subject's measurements."""
    warnings = []
    for code in np.unique(status[status >= FIRST_FAILURE]):
        cause, remedy = _NO_LIKELIHOOD if code == Status.NOT_FINITE else cause_and_remedy(code)
        warnings.append(
            f"The fit leaves out {_subjects(ids, status == code)}, which {cause}. That can bias it."
            f" {remedy} Or start from other values."
        )
    if (counts == 0).any():
        warnings.append(f"There is no DV for {_subjects(ids, counts == 0)}, whose eta is NaN.")
    if (is_long := counts > MOST_DECORRELATED).any():
        most = f"over {MOST_DECORRELATED:,} measurements"
        warnings.append(f"cwres is NaN for {_subjects(ids, is_long)}, which have {most}.")
    return warnings


def of_tolerance(shifts: Any) -> list[str]:
    """`shifts` are what tighter tolerances add to each subject's share of the objective."""
    if (error := float(np.sqrt(np.nansum(shifts**2) + np.nansum(shifts) ** 2))) < _MOST_ERROR:
        return []
    return [
        f"The solver's error moves the objective by about {error:.2g}. Tighten solver.rtol, or set"
        " solver.atol far below the least value of a state that matters."
    ]


def of_estimate(found: Estimate, objective: Objective, labels: Labels, errors: str) -> list[str]:
    coordinates, point, doubts, warnings = objective.coordinates, found.point, found.uncertainty, []
    random, ids = labels.random, labels.member
    entries = [
        f"the variance of {random[a]}"
        if a == b
        else f"the covariance of {random[b]} and {random[a]}"
        for a, b in zip(*coordinates.entries, strict=True)
    ]
    names = np.array([*labels.wrt, *entries])
    if coordinates.was_moved.any():
        moved = some_of(names[: coordinates.count][coordinates.was_moved])
        warnings.append(f"A start for {moved} lay outside its bounds, and was moved onto them.")
    if found.ending in UNFINISHED:
        warnings.append("The fit {}. {}".format(*UNFINISHED[found.ending]))
    if found.ending == Termination.STALLED and objective.failures[point.rows].any():
        failed = _subjects(ids, point.rows[objective.failures[point.rows] > 0])
        warnings.append(f"Some of the values that it tried could not be solved for {failed}.")
    if not point.modes.is_level.all():
        warnings.append(
            f"For {_subjects(ids, point.rows[~point.modes.is_level])} the most probable eta lies at"
            " a kink, as where a lag ends at a measurement, or beside values that cannot be solved."
            " The approximation and the standard errors are poor there. Try a smooth model, such"
            " as transit compartments."
        )
    if point.shares.is_flat.any():
        warnings.append(
            f"For {_subjects(ids, point.rows[point.shares.is_flat])} the likelihood is so flat at"
            " the most probable eta that Laplace's approximation breaks down. Their curvature was"
            " raised, and the estimates may be biased. Compare with FOCE if nothing is censored,"
            " or use fewer random effects."
        )
    if doubts.is_bound.any():
        held = doubts.is_bound & (coordinates.low < coordinates.high)
        warnings += [
            f"At a bound, and so without a standard error: {some_of(names[held])}. The best value"
            " may lie beyond it."
        ] * bool(held.any())
    if doubts.is_vanishing.any():
        effects = coordinates.entries[0][doubts.is_vanishing[coordinates.count :]]
        warnings.append(
            f"The data show no variation of its own in {some_of([random[at] for at in effects])}:"
            " the variance is near 0, has no effect, or is all explained by a correlation. Remove"
            " it from population.random, or from its block."
        )
    if doubts.is_open.any():
        warnings.append(
            f"The data do not determine {some_of(names[doubts.is_open])}: near the estimate a"
            " change has no effect, or is made up for by the rest. Fix one of them, add data, or"
            " start from other values."
        )
    if doubts.lacks_scatter:
        warnings.append(
            "The standard errors are the Hessian's. The sandwich needs more subjects than"
            " estimates, and no estimate of an sd at 0."
        )
    if doubts.is_expected:
        warnings.append(
            "The objective is not smooth at the estimate. So the standard errors are those of the"
            " model made linear in eta, and are only rough."
        )
    is_asked = errors != "none" and found.ending != Termination.ITERATION_LIMIT
    if is_asked and np.isnan(doubts.covariance).any():
        warnings.append(
            "There are no standard errors: the estimate is not a minimum of a smooth objective, or"
            " a subject fails right beside it. Start again from other values."
        )
    return warnings


def _subjects(ids: Sequence[Any], which: Any) -> str:
    named = [ids[at] for at in np.arange(len(ids))[which]]
    return f"{len(named):,} of {len(ids):,} subjects (ID {some_of(named)})"
