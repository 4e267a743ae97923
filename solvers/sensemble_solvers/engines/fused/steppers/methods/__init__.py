"""The methods of the `fused` engine."""

from ....control import noise
from .dop853 import DOP853
from .rodas import RODAS4, RODAS5P
from .tableau import RosenbrockTableau, StochasticScheme, Tableau, TaylorSeries
from .tsit5 import TSIT5

TAYLOR = TaylorSeries(order=10, boundary=5.0)
METHODS: dict[str, Tableau | RosenbrockTableau | TaylorSeries | StochasticScheme] = {
    "tsit5": TSIT5,
    "dop853": DOP853,
    "taylor": TAYLOR,
    "rodas4": RODAS4,
    "rodas5p": RODAS5P,
    **{name: StochasticScheme(name) for name in noise.METHODS},
}
