"""The job as users write it. Checks here need one field; `lowering` checks across fields."""

from .analysis import Analysis, Loss
from .arrays import Tensor
from .ensemble import Distribution, Ensemble, Sample, Spacing
from .job import Job
from .model import Model
from .model_parts import Dose, Event
from .solver import Solver
from .time import SaveRule, Time

__all__ = [
    "Analysis",
    "Distribution",
    "Dose",
    "Ensemble",
    "Event",
    "Job",
    "Loss",
    "Model",
    "Sample",
    "SaveRule",
    "Solver",
    "Spacing",
    "Tensor",
    "Time",
]
