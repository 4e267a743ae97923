"""Solve one ODE model for many parameter sets, with exact derivatives."""

import importlib
from typing import TYPE_CHECKING, Any

from sensemble_solvers import __version__
from sensemble_solvers.errors import JobError, JobFailedError, JobTimeoutError, SensembleError
from sensemble_solvers.result import Result
from sensemble_solvers.spec import Job, Model

from ._errors import (
    AuthenticationError,
    ConflictError,
    JobCancelledError,
    LimitError,
    NotFoundError,
    ServerError,
    UnreachableError,
)
from ._run import plan, run

if TYPE_CHECKING:
    from . import jax as jax
    from . import torch as torch
    from ._petab import load_petab
    from ._remote.awaitable import AsyncClient
    from ._remote.blocking import Client

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "ConflictError",
    "Job",
    "JobCancelledError",
    "JobError",
    "JobFailedError",
    "JobTimeoutError",
    "LimitError",
    "Model",
    "NotFoundError",
    "Result",
    "SensembleError",
    "ServerError",
    "UnreachableError",
    "__version__",
    "load_petab",
    "plan",
    "run",
]

_LOADED_ON_USE = {
    "load_petab": "._petab",
    "Client": "._remote.blocking",
    "AsyncClient": "._remote.awaitable",
}


def __getattr__(name: str) -> Any:
    if name in ("jax", "torch"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LOADED_ON_USE[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
