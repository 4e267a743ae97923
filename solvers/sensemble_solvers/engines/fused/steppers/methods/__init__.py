"""The methods of the `fused` engine."""

from .dop853 import DOP853
from .rodas import RODAS4, RODAS5P
from .tableau import RosenbrockTableau, StochasticScheme, Tableau, TaylorSeries
from .tsit5 import TSIT5

METHODS: dict[str, Tableau | RosenbrockTableau | TaylorSeries | StochasticScheme] = {
    "tsit5": TSIT5,
    "dop853": DOP853,
    "taylor": TaylorSeries(order=10, boundary=5.0),
    "rodas4": RODAS4,
    "rodas5p": RODAS5P,
    "euler": StochasticScheme(order=0.5),
    "milstein": StochasticScheme(order=1),
    "sra1": StochasticScheme(order=1.5),
}
