"""The stepper for each kind of tableau."""

from collections.abc import Callable
from typing import Any

from .methods import METHODS
from .methods.tableau import RosenbrockTableau, StochasticScheme, Tableau, TaylorSeries
from .protocol import Stepper
from .rosenbrock import Rosenbrock
from .runge_kutta import RungeKutta
from .stochastic import Stochastic
from .taylor import Taylor

_FAMILIES: dict[type, Callable[[Any], Any]] = {
    Tableau: RungeKutta,
    RosenbrockTableau: Rosenbrock,
    TaylorSeries: Taylor,
    StochasticScheme: Stochastic,
}


def stepper_for(method: str) -> Stepper:
    tableau = METHODS[method]
    stepper: Stepper = _FAMILIES[type(tableau)](tableau)
    return stepper
