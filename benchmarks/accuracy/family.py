"""A family is a model, a distribution of its parameters, and its solution in closed form."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

CHUNK = 50_000
SAVES = 4
_COMPLEX_STEP = 1e-30


@dataclass(frozen=True)
class Family:
    name: str
    model: dict
    """As in a job, without `parameters`. Its expressions are also Python's, for the peers."""
    end: float
    draw: Callable
    """From a `Random`, each parameter's values by name."""
    solution: Callable
    """From times [member, time] and parameters [member, 1], each state. It takes complex steps."""
    jumps: Callable | None = None
    """From the same, the times of the jumps around t that a solver has to find from the states."""
    peaks: Callable | None = None
    """From the parameters, the times of peaks that are too narrow for a grid."""
    is_stiff: bool = False
    is_steady: bool = False
    has_adjoint: bool = True

    def members(self, count, seed=0):
        """In chunks. Fewer members are the first of more, so a small sweep is part of a large."""
        for first in range(0, count, CHUNK):
            random = Random([zlib.crc32(self.name.encode()), seed, first])
            parameters, saves = self.draw(random), np.full((CHUNK, SAVES), float(self.end))
            saves[:, :-1] *= np.sort(random.generator.random((CHUNK, SAVES - 1)))
            saves = saves[:, -1:] if self.is_steady else saves
            yield Members(self, parameters, saves)[: count - first]


@dataclass(frozen=True)
class Members:
    family: Family
    parameters: dict
    saves: np.ndarray

    def __len__(self):
        return len(self.saves)

    def __getitem__(self, rows):
        parameters = {name: values[rows] for name, values in self.parameters.items()}
        return Members(self.family, parameters, self.saves[rows])

    @property
    def columns(self):
        return {name: values[:, None] for name, values in self.parameters.items()}

    def job(self, **fields):
        return {
            "model": self.family.model | {"parameters": dict.fromkeys(self.parameters, 1)},
            "ensemble": {
                "columns": list(self.parameters),
                "tensor": np.column_stack([*self.parameters.values()]),
            },
            "time": {"steady": True}
            if self.family.is_steady
            else {"end": self.family.end, "save": self.saves},
            **fields,
        }

    def exact(self, t):
        """[member, time, state, 1 + parameter]: each state, and then its derivatives."""
        columns, states = self.columns, self.family.model["states"]
        exact = np.empty((*t.shape, len(states), 1 + len(columns)), t.dtype)
        for column, (name, values) in enumerate(columns.items(), 1):
            stepped = columns | {name: values + 1j * _COMPLEX_STEP}
            for state, y in enumerate(self.family.solution(t, **stepped)):
                exact[..., state, 0], exact[..., state, column] = y.real, y.imag / _COMPLEX_STEP
        return exact


class Random:
    """Each method draws a chunk's worth."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def uniform(self, low, high):
        return self.generator.uniform(low, high, CHUNK)

    def loguniform(self, low, high):
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def lognormal(self, median, log_variance):
        return self.generator.lognormal(np.log(median), np.sqrt(log_variance), CHUNK)
