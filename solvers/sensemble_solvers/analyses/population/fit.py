"""`population_fit`: fixed effects θ and the covariance Ω of random effects, from all subjects."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import devices
from ...errors import JobError
from ...lowering import Task
from ...lowering.population import require_random, with_observation
from ...lowering.second_order import with_second_derivatives
from ...memo import cached_property
from ...progress import Monitor
from ...result import Result
from ...spaces import HostSpace
from ...spec import Job
from ...spec.population import Population
from ...status import FIRST_FAILURE
from ..fit import Fit
from ..fit.descent import Termination
from ..fit.region import region_of, require_starts_on_their_scales
from ..fit.solves import Solves
from ..observed import in_units_of_records, require_one_measurement
from ..protocol import Analysis, Arrays, Shapes, with_kernel
from ..selection import select, starts_of, table_of
from ..tally import Tally, tally
from . import findings
from .coordinates import Coordinates
from .endpoints import Endpoints, endpoints_of
from .estimation import Estimate, estimate
from .measurements import measurements_of
from .objective import NoSubjectsError, Objective
from .predictions import Predictions, tightened, with_kernel_for
from .residuals import weighted_residuals

_MOST_ITERATIONS, _USUAL_SOLVES = 500, 150
_MOST_WRT = 500
_BY_TIME = ("dv", "cens", "pred", "ipred", "iwres", "cwres")
_COUNTS = ("iterations", "ending")


class PopulationFit(Analysis):
    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        assert job.population
        _require_estimable(job, dtype)
        wrt = job.analysis.wrt and [*job.analysis.wrt, *job.population.random]
        return with_kernel(with_observation(Fit.plain_job(job, dtype)), "jacobian", wrt=wrt)

    @classmethod
    def transformed(cls, task: Task) -> Task:
        """It has second derivatives of the observation, by θ and then the random effects."""
        assert task.given.population
        inside = dict(zip(task.origin.labels(task.outline.wrt), task.outline.wrt, strict=True))
        for name in task.given.population.random:
            if name not in inside or inside[name] in task.origin.own:
                reason = f"{name!r} is an array, or a column of the records. Give one parameter."
                raise JobError("population.random", reason)
        random = [inside.pop(name) for name in task.given.population.random]
        own = {*task.members.names, *task.origin.own}
        if not task.given.analysis.wrt:
            inside = {label: name for label, name in inside.items() if name not in own}
        if column := next((label for label in inside if inside[label] in own), None):
            reason = (
                f"{column!r} has a value for each subject, so it is no fixed effect. Remove it."
            )
            raise JobError("analysis.wrt", reason)
        if len(inside) > _MOST_WRT:
            reason = f"it has {len(inside):,} entries, and the limit is {_MOST_WRT}. Fit fewer."
            raise JobError("analysis.wrt", reason)
        task = with_kernel_for(in_units_of_records(task), (*inside.values(), *random))
        return with_second_derivatives(task)

    def check(self) -> None:
        require_one_measurement(self._shown)
        self.require_values_for_wrt()
        require_starts_on_their_scales(self._fixed, region_of(self._fixed))
        is_censored = measurements_of(self.task).censoring.any()
        if is_censored and self.task.given.analysis.approximation == "foce":
            reason = "FOCE has no term for censored data. Use laplace, or leave the field out."
            raise JobError("analysis.approximation", reason)

    @property
    def _population(self) -> Population:
        assert self.task.given.population
        return self.task.given.population

    @cached_property
    def _fixed(self) -> Task:
        """For what reads the names in wrt. It is never solved."""
        outline = self.task.outline
        wrt = outline.wrt[: -len(self._population.random)]
        return replace(self.task, outline=outline._replace(wrt=wrt))

    @cached_property
    def _shown(self) -> Task:
        """With the job's own outputs, and then the observation."""
        return with_kernel_for(self.task, (), tuple(self.task.job.outputs or ()))

    @cached_property
    def _endpoints(self) -> Endpoints | None:
        return endpoints_of(self.task)

    def own_shapes(self) -> Shapes:
        times, effects = self.task.schedule.count, len(self._population.random)
        shapes: Shapes = {"y": (times, len(self._shown.output_labels) - 2), "loss": ()}
        shapes |= dict.fromkeys(("eta", "eta_error"), (effects,))
        return shapes | dict.fromkeys([*_BY_TIME, *["endpoint"] * bool(self._endpoints)], (times,))

    @property
    def _shared_shapes(self) -> Shapes:
        count, effects = len(self._fixed.outline.wrt), len(self._population.random)
        shapes: Shapes = dict.fromkeys(("theta", "theta_error"), (count,))
        shapes |= {"theta_covariance": (count, count)}
        shapes |= dict.fromkeys(("omega", "omega_error"), (effects, effects))
        shapes |= {"shrinkage": (effects,)}
        return shapes | dict.fromkeys(("objective", "residual_shrinkage", *_COUNTS), ())

    @property
    def shared_names(self) -> list[str]:
        return [*self._shared_shapes]

    def whole_bytes(self, names: Sequence[str]) -> int:
        shared = self._shared_shapes
        own = self.real_bytes(name for name in names if name not in shared)
        return own * self.task.members.size + 8 * sum(math.prod(shared.get(n, [0])) for n in names)

    @property
    def is_one_span(self) -> bool:
        return True

    @property
    def rounds(self) -> int:
        return _USUAL_SOLVES

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        size = self.task.members.size
        assert size == span.stop - span.start
        result.labels = replace(
            result.labels,
            output=self._shown.output_labels[:-2],
            wrt=self.task.origin.labels(self._fixed.outline.wrt),
            random=[*self._population.random],
            ending=[code.name.lower().replace("_", " ") for code in Termination],
        )
        arrays = {name: np.full((size, *shape), np.nan) for name, shape in self.shapes.items()}
        arrays |= {name: np.full(shape, np.nan) for name, shape in self._shared_shapes.items()}
        if endpoints := self._endpoints:
            arrays["endpoint"] = endpoints.codes.copy()
            result.labels = replace(result.labels, endpoint=[*endpoints.names])
            result.warnings += endpoints.warnings
        with np.errstate(all="ignore"):
            self._fit(arrays, monitor, result)
        monitor.report("solving", span.stop)
        arrays["t"] = self.task.times(span)
        found = tally(HostSpace(devices.HOST, result.transfers), arrays, arrays["method"])
        return {name: arrays[name] for name in self.array_names}, found

    def _fit(self, arrays: Arrays, monitor: Monitor, result: Result) -> None:
        given, size, done = self.task.given.analysis, self.task.members.size, 0

        def report(share: float) -> None:
            nonlocal done
            done = max(done, min(int(share * size), size - 1))

        counting, effects = monitor.counting(lambda _: done), len(self._population.random)
        task = select(self.task, np.arange(size), result.transfers)
        arrays["members"], measurements = table_of(task), measurements_of(task)
        laplace = given.approximation == "laplace" or bool(measurements.censoring.any())
        theta = starts_of(task)[0, :-effects]
        objective = Objective(
            Predictions(task, measurements, effects, laplace, counting, result),
            Coordinates(theta, region_of(self._fixed), self._population),
        )
        errors, eta = given.errors or "hessian", np.zeros((size, effects))
        method = "Laplace's approximation" if laplace else "FOCE with interaction"
        result.route = replace(result.route, reasons=[*result.route.reasons, method])
        result.notes = [f"{method}."]
        status, warnings, losses = objective.failures.copy(), [], np.full(size, np.nan)
        try:
            found = estimate(objective, errors, given.max_iterations or _MOST_ITERATIONS, report)
        except NoSubjectsError:
            status, counts = objective.failures, (0, Termination.FAILED)
        else:
            warnings = findings.of_estimate(found, objective, result.labels, errors)
            _fill(arrays, found, objective)
            rows, counts = found.point.rows, (found.iterations, found.ending)
            losses[rows] = found.point.modes.loss - 0.5 * (found.point.modes.u**2).sum(axis=1)
            status, theta = objective.failures.copy(), arrays["theta"]
            status[rows], eta[rows] = found.point.shares.status, arrays["eta"][rows]
        arrays |= {
            "iterations": np.array(counts[0], np.int32),
            "ending": np.array(counts[1], np.int8),
        }
        arrays |= {"status": status, "dv": measurements.value}
        arrays["cens"] = np.where(measurements.is_present, measurements.censoring, np.nan)
        present = measurements.is_present.sum(axis=1)
        result.warnings += findings.of_subjects(result.labels.member, status, present) + warnings

        shown = select(self._shown, np.arange(size), result.transfers)
        solves, closer = (
            Solves(each, counting, result, task.outline.wrt) for each in (shown, tightened(shown))
        )
        solves.method = objective.predictions.method
        x = np.hstack([np.tile(theta, (2 * size, 1)), np.vstack([eta, 0 * eta])])
        solved = solves.at(np.tile(np.arange(size), 2), x)
        y = np.where((status < FIRST_FAILURE)[:, None, None], solved["y"][:size], np.nan)
        arrays |= {"y": y[..., :-2], "ipred": y[..., -2], "pred": solved["y"][size:, :, -2]}
        arrays |= {name: solved[name][:size] for name in ("steps", "method")}

        closer.method = solves.method
        y = closer.at(np.arange(size), x[:size])["y"]
        shifts = measurements.terms(y[..., -2], y[..., -1]).loss.sum(axis=1) - losses
        result.warnings += findings.of_tolerance(2 * shifts)


def _fill(arrays: Arrays, found: Estimate, objective: Objective) -> None:
    coordinates, point, doubts = objective.coordinates, found.point, found.uncertainty
    count, rows, root = coordinates.count, point.rows, coordinates.root(point.place)
    theta, omega, eta = coordinates.theta(point.place), root @ root.T, point.modes.u @ root.T
    arrays["eta"][rows], arrays["loss"][rows] = eta, point.shares.objective
    arrays["eta_error"][rows] = np.sqrt(np.diagonal(point.shares.covariance, axis1=1, axis2=2))
    predictions = objective.predictions
    fitted = predictions.first(rows, np.hstack([np.tile(theta, (len(rows), 1)), eta]))
    own, conditional = weighted_residuals(predictions.measurements.of(rows), fitted, eta, omega)
    arrays["iwres"][rows], arrays["cwres"][rows] = own, conditional

    unknown = np.where(
        doubts.is_open, np.inf, np.where(doubts.is_bound | doubts.is_vanishing, np.nan, 0)
    )
    stretch = coordinates.stretch(point.place)[:count]
    covariance = doubts.covariance[:count, :count] * np.outer(stretch, stretch)
    errors = np.sqrt(covariance.diagonal()) + unknown[:count]
    is_known = unknown[:count] == 0
    slopes = coordinates.omega_slopes(point.place)
    variances = (slopes * np.tensordot(doubts.covariance[count:, count:], slopes, 1)).sum(axis=0)
    lacking = np.where(slopes != 0, unknown[count:, None, None], 0).sum(axis=0)
    arrays |= {
        "theta": theta,
        "theta_error": errors,
        "theta_covariance": np.where(np.outer(is_known, is_known), covariance, np.nan),
        "omega": omega,
        "omega_error": np.sqrt(abs(variances)) + lacking,
        "shrinkage": 1 - _spread(eta) / np.sqrt(omega.diagonal()),
        "residual_shrinkage": np.array(1 - _spread(own[np.isfinite(own)])),
        "objective": np.array(point.objective),
    }


def _spread(values: Any) -> Any:
    return values.std(axis=0, ddof=1) if len(values) > 1 else np.full(values.shape[1:], np.nan)


def _require_estimable(job: Job, dtype: str) -> None:
    population = job.population
    assert population
    require_random(job)
    names, blocks = [*population.random], population.blocks
    loose = (
        (names[a], names[b])
        for a, b in np.argwhere(np.triu(population.omega, 1))
        if not any({names[a], names[b]} <= {*block} for block in blocks)
    )
    if pair := next(loose, None):
        reason = "{} and {} are in no block, so the fit would keep them apart.".format(*pair)
        raise JobError("population.correlation", f"{reason} List them under blocks.")
    if effect := next((name for name in job.analysis.wrt or () if name in names), None):
        reason = f"{effect!r} is a random effect, whose variance is estimated. Remove it."
        raise JobError("analysis.wrt", reason)
    refused: dict[str, Any] = {
        "solver.dtype": dtype != "float64" and "float32 is too coarse for it. Use float64.",
        "solver.verify": job.solver.verify
        and "it has no second opinion. Fit again from the estimate, with a tighter rtol.",
        "model.noise": job.model.noise
        and "it has no likelihood for noise in the equations. Remove it.",
        "ensemble.replicates": job.ensemble
        and job.ensemble.replicates > 1
        and "it fits the study once. Leave them out.",
    }
    for field, reason in refused.items():
        if reason:
            raise JobError(field, f"kind population_fit cannot take this: {reason}")
