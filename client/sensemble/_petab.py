"""A PEtab problem as an objective function."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sensemble_solvers.errors import JobError
from sensemble_solvers.formats.petab.priors import negative_log_prior
from sensemble_solvers.formats.petab.reading import read_problem
from sensemble_solvers.formats.petab.scales import TO_SCALE, unusable_nominals
from sensemble_solvers.lowering.importers.petab.expansion import import_problem
from sensemble_solvers.result import Result
from sensemble_solvers.spec import Job
from sensemble_solvers.spec.arrays import checked_array
from sensemble_solvers.spec.sources import PetabFiles
from sensemble_solvers.status import FIRST_FAILURE

from ._jobs import as_job
from ._run import run

if TYPE_CHECKING:
    from ._remote.blocking import Client

_TOLERANCES = {"rtol": 1e-7, "atol": 1e-12}


class PetabProblem:
    """`nominal`, `bounds` [parameter, 2] and each `x` are on the estimation scale."""

    def __init__(self, job: Job, client: "Client | None", priors: bool) -> None:
        assert isinstance(job.petab, PetabFiles)
        self._job, self._client, self._priors = job, client, priors
        self._parameters = read_problem(job.petab).estimated
        self._warnings = import_problem(job.petab).warnings
        self.parameter_ids = list(self._parameters)
        with np.errstate(all="ignore"):
            own = [
                TO_SCALE[p.scale](np.array([p.nominal, *p.bounds]))
                for p in self._parameters.values()
            ]
        self.nominal, self.bounds = np.reshape(own, (-1, 3))[:, 0], np.reshape(own, (-1, 3))[:, 1:]

    def objective(self, x: Any, *, priors: bool | None = None) -> tuple[Any, NDArray[Any]]:
        """The negative log-likelihood and its gradient, for `x` [parameter] or [member, parameter].

        A failed solve gives +inf and a gradient of zeros.
        """
        table, is_one = self._table(x)
        if self.parameter_ids:
            result = self._run(table, "gradient")
            loss, gradient = result["loss"], result["gradient"]
        else:
            raise JobError("petab", "the problem estimates no parameter. Use simulate.")
        if self._priors if priors is None else priors:
            for at, parameter in enumerate(self._parameters.values()):
                value, slope = negative_log_prior(parameter, table[:, at])
                loss, gradient[:, at] = loss + value, gradient[:, at] + slope
        failed = (result["status"] >= FIRST_FAILURE) | ~np.isfinite(loss)
        if failed.any():
            loss, gradient = (
                np.where(failed, math.inf, loss),
                np.where(failed[:, None], 0, gradient),
            )
        return (float(loss[0]), gradient[0]) if is_one else (loss, gradient)

    def simulate(self, x: Any) -> NDArray[Any]:
        """The simulated value for each row of the measurement table. NaN where the solve failed."""
        table, is_one = self._table(x)
        y: NDArray[Any] = self._run(table, "solve")["y"][:, :, 0]
        return y[0] if is_one else y

    def _table(self, x: Any) -> tuple[NDArray[Any], bool]:
        given, count = checked_array(x, "x"), len(self.parameter_ids)
        if given.ndim not in (1, 2) or given.shape[-1] != count:
            reason = f"its shape is {list(given.shape)}. Give [{count}], or [members, {count}]."
            raise JobError("x", reason)
        return np.atleast_2d(given).astype(float), given.ndim == 1

    def _run(self, table: NDArray[Any], kind: str) -> Result:
        ensemble = {"columns": self.parameter_ids, "tensor": table} if self.parameter_ids else None
        parts = {"petab": self._job.petab, "solver": self._job.solver, "ensemble": ensemble}
        job = parts | {"analysis": {"kind": kind}}
        return self._client._run_and_forget(job) if self._client else run(job)


def load_petab(
    path: str | os.PathLike[str],
    *,
    client: "Client | None" = None,
    priors: bool = False,
    solver: Mapping[str, Any] | None = None,
) -> PetabProblem:
    """Read a PEtab problem from its YAML file.

    Args:
        client: Solve on this server.
        priors: Add the objective priors to the loss.
        solver: A job's `solver` fields. The tolerances default to rtol 1e-7 and atol 1e-12.
    """
    job = as_job({"petab": path, "solver": _TOLERANCES | dict(solver or {})})
    problem = PetabProblem(job, client, priors)
    assert isinstance(job.petab, PetabFiles)
    notes = list(problem._warnings)
    described = read_problem(job.petab)
    estimated, unusable = described.estimated, unusable_nominals(described)
    notes += [why for name, why in unusable.items() if not math.isnan(estimated[name].nominal)]
    if not priors and any(each.prior for each in estimated.values()):
        notes.append("The problem has priors, which the objective leaves out. Pass priors=True.")
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return problem
