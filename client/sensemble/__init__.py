"""Solve one ODE model for many parameter sets, with exact derivatives."""

from sensemble_solvers import __version__
from sensemble_solvers.errors import JobError, JobTimeoutError, SensembleError
from sensemble_solvers.result import Result
from sensemble_solvers.spec import Job

from ._run import run

__all__ = ["Job", "JobError", "JobTimeoutError", "Result", "SensembleError", "__version__", "run"]
