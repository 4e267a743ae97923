"""Methods, as data."""

from dataclasses import dataclass

Row = dict[int, float]
"""The weight of each stage that has one. Stages count from 0."""


@dataclass(frozen=True)
class Tableau:
    """An explicit Runge-Kutta method."""

    order: int
    boundary: float
    """How far its region of stability reaches along the negative axis."""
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


@dataclass(frozen=True)
class RosenbrockTableau:
    """In the form of Hairer and Wanner, Solving ODEs II, section IV.7. Stage k solves

        (1/(gamma h) - J) k = f(t + node h, y + point) + coupling/h + drift h df/dt.

    The last stage is the error estimate, and the last point plus that stage is the new solution.
    """

    order: int
    gamma: float
    nodes: list[float]
    drift: list[float]
    points: list[Row]
    couplings: list[Row]
    dense: list[Row]
    """Dense output adds θ(1 - θ)(a + θ(b + ...)) to the chord."""
