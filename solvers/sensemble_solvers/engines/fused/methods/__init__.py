"""The methods of the `fused` engine, one file each."""

from .dop853 import DOP853
from .tsit5 import TSIT5

METHODS = {"tsit5": TSIT5, "dop853": DOP853}
