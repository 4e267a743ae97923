"""An explicit Runge-Kutta method, as data."""

from dataclasses import dataclass

Row = dict[int, float]
"""The weight of each stage that has one. Stages count from 0."""


@dataclass(frozen=True)
class Tableau:
    order: int
    stages: list[tuple[float, Row]]
    """The node and weights of each stage after the first. The last is at the new solution."""
    error: Row
    """With `coarse_error`, it gives an estimate that goes as the step to the power `order`."""
    dense: list[Row]
    """The terms that dense output adds to the cubic through the step's ends and slopes."""
    dense_stages: list[tuple[float, Row]]
    """Stages that only dense output needs."""
    coarse_error: Row | None = None
    """An estimate of much lower order, which says how far `error` overstates."""
