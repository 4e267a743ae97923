"""The tables that sum up a population fit and a predictive check."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..devices import as_numpy
from ..result_data import ResultData
from .layout import Block, printable

_MOST_ROWS, _MOST_QUANTILES = 40, 5


def fit_blocks(result: ResultData, here: Mapping[str, Any]) -> list[Block]:
    names = ("theta", "theta_error", "omega", "omega_error", "shrinkage")
    theta, theta_error, omega, omega_error, shrinkage = (as_numpy(here[name]) for name in names)
    labels, variances = result.labels, omega.diagonal()
    if np.isnan(objective := float(here["objective"])):
        return []
    head = f"Objective {objective:.3f}: minus twice the log-likelihood, without its constant."
    if np.isfinite(residual := float(here["residual_shrinkage"])):
        head += f" The residuals' shrinkage is {_percent(residual)}."
    fixed = [[x[0], *_estimate(*x[1:])] for x in zip(labels.wrt, theta, theta_error, strict=True)]
    with np.errstate(all="ignore"):
        cv, correlation = np.sqrt(np.expm1(variances)), omega / np.sqrt(np.outer(*[variances] * 2))
    random = [
        [
            name,
            *_estimate(omega[at, at], omega_error[at, at]),
            *map(_percent, (cv[at], shrinkage[at])),
        ]
        for at, name in enumerate(labels.random)
    ]
    pairs = [
        [f"{a}, {b}", *_estimate(omega[i, j], omega_error[i, j]), f"{correlation[i, j]:.3f}"]
        for (i, a), (j, b) in itertools.combinations(enumerate(labels.random), 2)
        if omega[i, j]
    ]
    errors = ["standard error", "RSE"]
    return [
        head,
        *_table(["parameter", "estimate", *errors], fixed),
        *_table(["random effect", "variance", *errors, "CV if log-normal", "shrinkage"], random),
        *_table(["pair", "covariance", *errors, "correlation"], pairs),
    ]


def check_blocks(result: ResultData, here: Mapping[str, Any]) -> list[Block]:
    """A star marks an observed value that lies outside the interval of the simulated ones."""
    arrays, labels = {name: as_numpy(array) for name, array in here.items()}, result.labels
    observed, ends = arrays["observed_quantiles"], arrays["simulated_quantiles_interval"]
    columns = {
        f"{100 * level:g}%": (observed[:, at], ends[:, at])
        for at, level in enumerate(labels.quantile[:_MOST_QUANTILES])
    } | {
        f"share {side}": (arrays[f"observed_{side}"], arrays[f"simulated_{side}_interval"])
        for side in ("below", "above")
        if f"observed_{side}" in arrays
    }
    has_strata = labels.stratum != ["all"]
    rows = [
        [
            *[printable(labels.stratum[arrays["stratum"][at]])] * has_strata,
            f"{low:.4g} to {high:.4g}",
            arrays["bin_count"][at],
            *(_against(x[at], interval[at]) for x, interval in columns.values()),
        ]
        for at, (low, high) in enumerate(arrays["bin_edges"])
    ]
    compared = int(np.isfinite(ends).all(axis=-1).sum())
    head = (
        f"{np.count_nonzero(is_outside(observed, ends)):,} of {compared:,} observed quantiles"
        f" of {labels.plotted[1]} lie outside the {100 * float(arrays['confidence']):g}% intervals"
        f" of {int(arrays['replicates']):,} simulated studies. A star marks them."
    )
    head += f" {observed.size - compared:,} more have no interval." * (compared < observed.size)
    header = [*["stratum"] * has_strata, labels.plotted[0], "count", *columns]
    return [head, *_table(header, rows)]


def is_outside(observed: Any, ends: Any) -> Any:
    return (observed < ends[..., 0]) | (observed > ends[..., 1])


def _against(observed: float, ends: Any) -> str:
    return (
        f"{'*' * bool(is_outside(observed, ends))}{observed:.3g} ({ends[0]:.3g} to {ends[1]:.3g})"
    )


def _table(header: list[str], rows: list[list[Any]]) -> list[Block]:
    more = [f"(and {len(rows) - _MOST_ROWS:,} more)"] * (len(rows) > _MOST_ROWS)
    return [[header, *rows[:_MOST_ROWS]], *more] if rows else []


def _estimate(value: float, error: float) -> list[str]:
    """With its error, and that as a share of it. One that is fixed or at a bound has none."""
    if not error > 0:
        return [f"{value:.5g}", "", ""]
    return [f"{value:.5g}", f"{error:.3g}", _percent(error / abs(value)) if value else ""]


def _percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:z.1%}" if abs(share) < 100 else f"{100 * share:.2g}%"
