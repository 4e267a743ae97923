"""From a job to a task: the core problem and its numbers. Every check across fields is here."""

from .arrays import TensorSource
from .task import Task, lower

__all__ = ["Task", "TensorSource", "lower"]
