"""A problem as one model. Each experiment is a member, and each measurement a save time."""

from typing import Any, NamedTuple

from ....spec import Model
from ....symbolic.formulas import Formula


class Experiments(NamedTuple):
    model: Model
    start: float
    columns: dict[str, Any]
    """The parameters that differ by experiment, each [experiment]."""
    saves: Any
    data: dict[str, Any]
    """Each [experiment, time], as `saves` is."""
    loss: Formula
    outputs: list[str]
    places: Any
    """The experiment, the save time and the output of each measurement."""
    warnings: list[str]
    sigmas: list[float | str]
    """The scale of each measurement's noise: a number, or else the name of a definition."""


def input_for(parameter: str) -> str:
    return f"estimate({parameter})"
