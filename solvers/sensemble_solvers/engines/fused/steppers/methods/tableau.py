"""Methods, as data."""

from dataclasses import dataclass

from ....control.error_estimates import NullRule

Row = dict[int, float]
"""The weight of each stage that has one. Stages count from 0."""


@dataclass(frozen=True)
class Tableau:
    """An explicit Runge-Kutta method."""

    is_stiff = False
    order: int
    boundary: float
    """How far its region of stability reaches along the negative axis."""
    stages: list[tuple[float, Row]]
    """The node and weights of each stage after the first. The last is at the new solution."""
    error: NullRule
    """The method's own estimate."""
    check: NullRule
    """A second one."""
    dense: list[Row]
    """The terms that dense output adds to the cubic through the step's ends and slopes."""
    dense_stages: list[tuple[float, Row]]
    """Stages that only dense output needs."""


@dataclass(frozen=True)
class RosenbrockTableau:
    """`nodes`, `points`, `couplings` and `drift` are c, a, C and d in `steppers.rosenbrock`."""

    is_stiff = True
    order: int
    gamma: float
    nodes: list[float]
    drift: list[float]
    points: list[Row]
    couplings: list[Row]
    dense: list[Row]
    """Dense output adds θ(1 - θ)(a + θ(b + ...)) to the chord."""
    check_factor: float

    @property
    def check(self) -> NullRule:
        """A second estimate: the highest term of dense output."""
        return NullRule(self.dense[-1], len(self.dense) + 1, self.check_factor)


@dataclass(frozen=True)
class TaylorSeries:
    """A Taylor method has no coefficients of its own. They come from the model's graph."""

    is_stiff = False
    order: int
    boundary: float


@dataclass(frozen=True)
class StochasticScheme:
    """Nor has a method for noise: its whole step is a graph."""

    is_stiff = False
    name: str
