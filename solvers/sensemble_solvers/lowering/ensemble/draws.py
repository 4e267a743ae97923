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
from .members import Members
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


def with_effects(members: Members, draws: Draws) -> Members:
    """The last names of `members` are the random effects, and this gives them their values."""
    parts, own = members.parts, len(members.names) - len(draws.factor)
    if parts and members.library and any(map(devices.is_resident, parts())):
        reason = "the members lie on a device. Draw the random effects there, as further columns."
        raise JobError("population", reason)

    def recipe(span: slice) -> Recipe:
        if parts:
            given = Recipe(_side_by_side, [np.asarray(part[span], float) for part in parts()])
        else:
            assert members.recipe
            given = members.recipe(span)
        make = _drawing(given.make if own else None, own, span.stop - span.start)
        return Recipe(make, [*draws, *given.arrays])

    return replace(members, parts=None, recipe=recipe)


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
