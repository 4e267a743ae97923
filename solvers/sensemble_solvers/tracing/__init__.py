"""From a function of NumPy, JAX or PyTorch operations to the expressions of a model."""

from . import array_functions  # noqa: F401  It registers itself.
from .functions import trace

__all__ = ["trace"]
