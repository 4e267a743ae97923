"""From a Python function of NumPy operations to the expressions of a model."""

from .functions import trace

__all__ = ["trace"]
