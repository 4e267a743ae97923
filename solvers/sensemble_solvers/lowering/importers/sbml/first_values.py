"""What initial assignments read of a parameter that an input or a changing covariate replaces."""

from dataclasses import replace

import numpy as np

from ....spec import Model
from ....spec.model_parts import Input
from ..covariates import without_gaps
from ..subjects import Subjects


def with_first_values(
    model: Model, subjects: Subjects | None, start: float
) -> tuple[Model, Subjects | None]:
    """A covariate's is another covariate, which changes only at resets."""
    definitions, inputs = dict(model.definitions), dict(model.inputs)
    for name, given in model.inputs.items():
        first = f"initial({name})"
        if isinstance(given.values, str) or definitions.pop(first, None) is None:
            continue
        if subjects and name in subjects.curves:
            study, is_new = subjects.study, subjects.study.events.resets.copy()
            is_new[[rows[0] for rows in study.rows]] = True
            values = np.where(is_new, subjects.curves[name], np.nan)
            subjects = replace(
                subjects,
                curves=subjects.curves | {first: without_gaps(study, values, name, "previous")},
                between_rows=subjects.between_rows | {first: "previous"},
            )
            inputs[first] = given.model_copy(update={"interpolation": "previous"})
        else:
            definitions[first] = _value_at(given, start)
    return model.model_copy(update={"definitions": definitions, "inputs": inputs}), subjects


def _value_at(given: Input, time: float) -> float:
    """After any step at that time."""
    low = max(int(np.searchsorted(given.times, time, side="right")) - 1, 0)
    cell = slice(low, low + 1 + (given.interpolation == "linear"))
    return float(np.interp(time, given.times[cell], np.asarray(given.values)[cell]))
