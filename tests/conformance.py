"""The engines and modes that the cases of `known_answers` are run on."""

import pytest

from sensemble_solvers.engines import ENGINES
from sensemble_solvers.problem import NOISE
from tests.known_answers import as_vjp, assert_meets, load_cases, with_settings

__all__ = ["as_vjp", "assert_meets", "load_cases", "with_settings"]

_JULIA = ENGINES["diffeqgpu"].describe()
needs_julia = pytest.mark.skipif(not _JULIA.available, reason=_JULIA.detail)


def _marks_of(engine):
    slow = [] if ENGINES[engine].compiles_quickly else [pytest.mark.slow]
    return [*slow, needs_julia] if engine == "diffeqgpu" else slow


def ordinary_methods(engine):
    own = ENGINES[engine]
    return [method for method in own.methods if method not in own.kinds.get(NOISE, ())]


def engine_params():
    """Every engine. One that is not installed is skipped, with its own words for why."""
    return [pytest.param(name, marks=_marks_of(name)) for name in ENGINES]


MODES = [
    pytest.param(*param.values, mode, marks=param.marks)
    for param in engine_params()
    for mode in ENGINES[param.values[0]].modes
]
