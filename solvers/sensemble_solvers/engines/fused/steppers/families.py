"""The stepper for each kind of tableau."""

from collections.abc import Callable
from typing import Any

from .methods import METHODS
from .methods.tableau import RosenbrockTableau, Tableau, TaylorSeries
from .protocol import Stepper
from .rosenbrock import Rosenbrock
from .runge_kutta import RungeKutta
from .taylor import Taylor

_FAMILIES: dict[type, Callable[[Any], Stepper]] = {
    Tableau: RungeKutta,
    RosenbrockTableau: Rosenbrock,
    TaylorSeries: Taylor,
}


def stepper_for(method: str) -> Stepper:
    tableau = METHODS[method]
    return _FAMILIES[type(tableau)](tableau)
