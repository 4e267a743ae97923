"""Objective priors. They are not truncated at the bounds, which would only add a constant."""

import math
from typing import Any

import numpy as np

from ...errors import JobError, quote
from .description import Parameter
from .files import FIELD
from .importing import FROM_SCALE

_LOGARITHM_OF_BASE = {"lin": 0.0, "log": 1.0, "log10": math.log(10)}


def negative_log_prior(parameter: Parameter, x: Any) -> tuple[Any, Any]:
    """With its derivative by `x`, which is on the estimation scale."""
    if parameter.prior is None:
        return 0.0, 0.0
    name, numbers = parameter.prior
    kind = name.lower().replace("-", "")
    family = kind.removeprefix("parameterscale").removeprefix("log")
    if family not in ("uniform", "normal", "laplace") or len(numbers) != 2:
        reason = f"the prior {quote(name)} with {len(numbers)} numbers is not supported."
        raise JobError(FIELD, f"{reason} Use a uniform, normal or Laplace one.")
    if kind.startswith("parameterscale"):
        return _density(family, x, *numbers)
    with np.errstate(all="ignore"):
        linear, base = FROM_SCALE[parameter.scale](x), _LOGARITHM_OF_BASE[parameter.scale]
        chain = base * linear if base else 1.0
        if not kind.startswith("log"):
            value, slope = _density(family, linear, *numbers)
            return value, slope * chain
        numbers = tuple(np.log(numbers)) if family == "uniform" else numbers
        value, slope = _density(family, np.log(linear), *numbers)
        return value + np.log(linear), (slope + 1) / linear * chain


def _density(family: str, x: Any, a: float, b: float) -> tuple[Any, Any]:
    if family == "uniform":
        return np.where((x >= a) & (x <= b), np.log(b - a), math.inf), np.zeros_like(x)
    if family == "laplace":
        return np.log(2 * b) + abs(x - a) / b, np.sign(x - a) / b
    return np.log(2 * math.pi * b * b) / 2 + ((x - a) / b) ** 2 / 2, (x - a) / b**2
