"""The numbers of a model's parameters, initial values and constants, where kernels take them."""

import math
from typing import Any

import numpy as np

from ... import devices
from ...spec import Model
from ...symbolic.formulas import Formula
from ..arrays import Operands
from .declarations import SECTIONS, Declarations, source_of
from .equations import Equations, constant_value
from .outline import Outline


def hides_pi(model: Model) -> bool:
    return any("pi" in getattr(model, section) for section in (*SECTIONS, "definitions", "inputs"))


def lower_values(
    model: Model, declared: Declarations, outline: Outline, equations: Equations, operands: Operands
) -> tuple[list[float], dict[str, Any]]:
    """The inputs' defaults; and the arrays that are common, or lie on a device, by name."""
    defaults: list[float] = []
    held, is_pi_hidden = {}, hides_pi(model)
    for section in SECTIONS:
        for name, given in getattr(model, section).items():
            value = declared.values.get(name, source_of(given))
            if isinstance(value, str | Formula):
                is_state = section == "states"
                field = f"model.{section}.{name}"
                value = (
                    equations.initial_constants.get(name, 0.0)
                    if is_state
                    else constant_value(value, field, is_pi_hidden)
                )
            if (
                name not in declared.shapes
                and isinstance(value, float | int)
                and not outline.shared
            ):
                defaults.append(value)
                continue
            if name not in declared.values:
                value = np.full(declared.shapes.get(name, ()), value, float)
            elif name in outline.varied or outline.is_fit:
                value = operands.on_host(value, f"model.{section}.{name}")
            if name in equations.common:
                held[name] = value
            elif devices.is_resident(value):
                held[name] = value
                defaults += [0.0] * math.prod(value.shape)
            else:
                defaults += np.ravel(value).tolist()
    return defaults, held
