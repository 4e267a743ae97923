"""A population's random effects and residual errors.

A number depends only on the seed, the patient, the replicate and its place among that member's.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import devices
from ...errors import JobError
from ...spec import Job
from .members import Members, replicated
from .normals import correlated, counted_normals
from .samples import Recipe

_EFFECTS, _ERRORS = range(2)


class Draws(NamedTuple):
    """All arrays, so that other values compile nothing again."""

    keys: NDArray[Any]
    factor: NDArray[Any]
    """Cholesky's, of omega."""
    replicates: NDArray[Any]
    has_own_patients: NDArray[Any]
    """0 where every point of a grid meets the same patients, and else 1."""

    @classmethod
    def of(cls, job: Job, replicates: int) -> "Draws":
        assert job.population
        # The spawn key sets these apart from a model's noise, which has the same seed.
        keys = np.random.SeedSequence(job.solver.seed, spawn_key=(1,)).generate_state(2, np.uint64)
        factor = np.linalg.cholesky(job.population.omega)
        return cls(keys, factor, np.array(replicates), np.array(int(not shares_patients(job))))

    def effects(self, xp: Any, members: Any) -> Any:
        """[member, random], for the members so numbered."""
        return correlated(self._normals(xp, _EFFECTS, members, len(self.factor)), self.factor)

    def errors(self, xp: Any, members: Any, times: int) -> Any:
        """[member, time], in standard deviations."""
        return self._normals(xp, _ERRORS, members, times)

    def _normals(self, xp: Any, stream: int, members: Any, count: int) -> Any:
        patient, replicate = xp.divmod(members[:, None], self.replicates)
        counters = patient * self.has_own_patients, replicate, xp.arange(count)
        return counted_normals(xp, self.keys[stream], *counters)


def shares_patients(job: Job) -> bool:
    """A grid lists treatments to compare. The rows of any other ensemble may be people."""
    return bool(job.ensemble and job.ensemble.grid and not job.records)


def with_effects(once: Members, draws: Draws) -> Members:
    """With their replicates. The last names are the random effects, which get their values."""
    own = len(once.names) - len(draws.factor)
    if parts := once.parts:
        if any(map(devices.is_resident, parts())):
            reason = "the members lie on a device. Draw the random effects there, as more columns."
            raise JobError("population", reason)

        def listed(span: slice) -> Recipe:
            return Recipe(_side_by_side, [np.asarray(part[span], float) for part in parts()])

        once = replace(once, parts=None, recipe=listed)
    members = replicated(once, int(draws.replicates))

    def recipe(span: slice) -> Recipe:
        assert members.recipe
        make, arrays = members.recipe(span)
        return Recipe(
            _drawing(make if own else None, own, span.stop - span.start), [*draws, *arrays]
        )

    return replace(members, recipe=recipe)


def _side_by_side(xp: Any, first: Any, *parts: Any) -> Any:
    return xp.column_stack(parts)


@functools.lru_cache(maxsize=64)
def _drawing(given: Callable[..., Any] | None, own: int, size: int) -> Callable[..., Any]:
    count = len(Draws._fields)

    def make(xp: Any, first: Any, *arrays: Any) -> Any:
        effects = Draws(*arrays[:count]).effects(xp, first + xp.arange(size))
        if given is None:
            return effects
        return xp.concatenate([given(xp, first, *arrays[count:])[:, :own], effects], axis=1)

    return make
