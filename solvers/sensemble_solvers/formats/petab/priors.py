"""Objective priors, as functions of a parameter on its estimation scale."""

from typing import Any

import numpy as np

from .description import Parameter
from .scales import FROM_SCALE, LOGARITHM_OF_BASE


def negative_log_prior(parameter: Parameter, x: Any) -> tuple[Any, Any]:
    """With its derivative by `x`, which is on the estimation scale."""
    if parameter.prior is None:
        return 0.0, 0.0
    from .densities import density_of  # SciPy's distributions are slow to import.

    with np.errstate(all="ignore"):
        density = density_of(parameter.prior)
        if density.is_on_scale:
            return density(x)
        linear, base = FROM_SCALE[parameter.scale](x), LOGARITHM_OF_BASE[parameter.scale]
        value, slope = density(linear)
        return value, slope * (base * linear if base else 1.0)


def prior_curvature(parameter: Parameter, x: Any) -> Any:
    """The second derivative of `negative_log_prior`."""
    if parameter.prior is None:
        return 0.0
    from .densities import density_of

    with np.errstate(all="ignore"):
        density, base = density_of(parameter.prior), LOGARITHM_OF_BASE[parameter.scale]
        if density.is_on_scale or not base:
            return density.curvature(x)
        linear = FROM_SCALE[parameter.scale](x)
        return base**2 * linear * (density.curvature(linear) * linear + density(linear)[1])


def log_jacobian(parameter: Parameter, x: Any) -> tuple[Any, float]:
    """log |d parameter / dx| and its slope. They turn a prior of the parameter into one of `x`."""
    if parameter.prior is None or not (base := LOGARITHM_OF_BASE[parameter.scale]):
        return 0.0, 0.0
    from .densities import density_of

    return (
        (0.0, 0.0) if density_of(parameter.prior).is_on_scale else (base * x + np.log(base), base)
    )
