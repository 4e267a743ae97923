"""A PEtab problem as an objective function."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sensemble_solvers.errors import JobError
from sensemble_solvers.formats.petab.noise import Noise
from sensemble_solvers.formats.petab.priors import log_jacobian, negative_log_prior, prior_curvature
from sensemble_solvers.formats.petab.reading import read_problem
from sensemble_solvers.formats.petab.scales import TO_SCALE, unusable_nominals
from sensemble_solvers.lowering.importers.petab.expansion import import_problem
from sensemble_solvers.result import Result
from sensemble_solvers.spec import Job
from sensemble_solvers.spec.arrays import checked_array
from sensemble_solvers.spec.sources import PetabFiles
from sensemble_solvers.status import FIRST_FAILURE

from ._bridges.job_function import JobFunction, warn_of_magnified_errors
from ._jobs import as_job
from ._run import run

if TYPE_CHECKING:
    from ._remote.blocking import Client

_TOLERANCES = {"rtol": 1e-7, "atol": 1e-12}


class PetabProblem:
    """`nominal`, `bounds` [parameter, 2] and each `x` are on the estimation scale.

    `x` is [parameter], or [member, parameter], which gives each answer a first axis of members.
    `priors` overrides what `load_petab` was told.
    """

    def __init__(self, job: Job, client: "Client | None", priors: bool) -> None:
        assert isinstance(job.petab, PetabFiles)
        self._job, self._client, self._priors = job, client, priors
        self._parameters = read_problem(job.petab).estimated
        self._warnings = import_problem(job.petab).warnings
        self._noise = Noise(read_problem(job.petab))
        self.parameter_ids = list(self._parameters)
        with np.errstate(all="ignore"):
            own = [
                TO_SCALE[p.scale](np.array([p.nominal, *p.bounds]))
                for p in self._parameters.values()
            ]
        self.nominal, self.bounds = np.reshape(own, (-1, 3))[:, 0], np.reshape(own, (-1, 3))[:, 1:]

    def objective(self, x: Any, *, gradient: bool = True, priors: bool | None = None) -> Any:
        """The negative log-likelihood and its gradient, or with `gradient=False` the first alone.

        A failed solve gives +inf and a gradient of zeros.
        """
        table, is_one = self._table(x)
        if gradient:
            result = self._run(table, "gradient")
            loss, slopes = result["loss"], result["gradient"]
        else:
            result, slopes = self._run(table, "solve", noise=True), np.zeros_like(table)
            loss = self._noise.negative_log_likelihood(*_by_output(result["y"]))
        for at, parameter in self._with_priors(priors):
            value, slope = negative_log_prior(parameter, table[:, at])
            loss, slopes[:, at] = loss + value, slopes[:, at] + slope
        failed = (result["status"] >= FIRST_FAILURE) | ~np.isfinite(loss)
        loss, slopes = np.where(failed, math.inf, loss), np.where(failed[:, None], 0, slopes)
        if is_one:
            loss, slopes = float(loss[0]), slopes[0]
        return (loss, slopes) if gradient else loss

    def residuals(self, x: Any) -> NDArray[Any]:
        """(measured - simulated) / noise for each measurement, on its observable's scale.

        They are NaN where the solve failed.
        """
        table, is_one = self._table(x)
        y = self._run(table, "solve", noise=True)["y"]
        found: NDArray[Any] = self._noise.residuals(*_by_output(y))
        return found[0] if is_one else found

    def fisher(self, x: Any, *, priors: bool | None = None) -> NDArray[Any]:
        """The expected Fisher information [parameter, parameter], or NaN if the solve failed.

        It covers the noise's parameters. Priors add their second derivatives.
        """
        table, is_one = self._table(x)
        result = self._run(table, "jacobian", noise=True)
        y, sigma = _by_output(result["y"])
        found = self._noise.fisher(y, sigma, *_by_output(result["jacobian"]))
        loss = self._noise.negative_log_likelihood(y, sigma)
        found[(result["status"] >= FIRST_FAILURE) | ~np.isfinite(loss)] = math.nan
        return self._with_curvature(found, table, priors)[0 if is_one else slice(None)]

    def hessian(self, x: Any, *, priors: bool | None = None) -> NDArray[Any]:
        """The second derivatives of `objective`, or NaN if the solve failed."""
        table, is_one = self._table(x)
        found = self._run(table, "hessian")["hessian"]
        return self._with_curvature(found, table, priors)[0 if is_one else slice(None)]

    def jax(self, *, priors: bool | None = None) -> Callable[[Any], Any]:
        """The log-density of `x[..., parameter]`, as a JAX function with two derivatives.

        It is minus `objective`, except that a prior of a parameter on a log scale becomes a density
        of `x`. A failed solve gives -inf and a gradient of zeros. The bounds are not enforced.
        """
        from ._bridges.jax_function import jax_function

        return jax_function(_LogDensity(self, priors))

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

    def _with_priors(self, priors: bool | None) -> list[tuple[int, Any]]:
        is_asked = self._priors if priors is None else priors
        return [*enumerate(self._parameters.values())] if is_asked else []

    def _curvature(self, table: NDArray[Any], priors: bool | None) -> NDArray[Any]:
        """The diagonal that the priors add to a Hessian."""
        found = np.zeros_like(table)
        for at, parameter in self._with_priors(priors):
            found[:, at] = prior_curvature(parameter, table[:, at])
        return found

    def _with_curvature(self, matrices: Any, table: Any, priors: bool | None) -> NDArray[Any]:
        found, diagonal = np.array(matrices), np.arange(table.shape[1])
        found[:, diagonal, diagonal] += self._curvature(table, priors)
        return found

    def _run(self, table: NDArray[Any], kind: str, noise: bool = False, **analysis: Any) -> Result:
        if kind != "solve" and not self.parameter_ids:
            raise JobError("petab", "the problem estimates no parameter. Use simulate.")
        ensemble = {"columns": self.parameter_ids, "tensor": table} if self.parameter_ids else None
        parts = {"petab": self._job.petab, "solver": self._job.solver, "ensemble": ensemble}
        job: dict[str, Any] = parts | {"analysis": {"kind": kind, **analysis}}
        job |= {"outputs": ["simulation", "noise"]} if noise else {}
        result = self._client._run_and_forget(job) if self._client else run(job)
        warn_of_magnified_errors(result)
        return result


def _by_output(array: Any) -> Any:
    return np.moveaxis(array, 2, 0)


class _LogDensity(JobFunction):
    """The problem answers in place of the jobs, in its own precision and on its own device."""

    is_routed = False

    def __init__(self, problem: PetabProblem, priors: bool | None) -> None:
        super().__init__(problem._job, None, None, False, problem._client)
        self._problem, self._priors = problem, priors

    def precision(self, given: str) -> str:
        return "float64"

    def run(self, kind: str, *arrays: Any, **solver: str) -> Any:
        problem, table, priors = self._problem, arrays[0], self._priors
        if kind == "hvp":
            result = problem._run(table, "hessian", direction={"tensor": arrays[2]})
            product = result["hessian_product"] + problem._curvature(table, priors) * arrays[2]
            return {"hessian_product": -product}
        found = problem.objective(table, gradient=kind != "solve", priors=priors)
        loss, gradient = (found, np.zeros_like(table)) if kind == "solve" else found
        is_finite = np.isfinite(loss)
        for at, parameter in problem._with_priors(priors):
            value, slope = log_jacobian(parameter, table[:, at])
            loss, gradient[:, at] = (
                loss - np.where(is_finite, value, 0),
                gradient[:, at] - is_finite * slope,
            )
        return {
            "y": -loss[:, None, None],
            "jacobian": -gradient[:, None, None],
            "status": np.zeros(len(table), np.int8),
        }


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
