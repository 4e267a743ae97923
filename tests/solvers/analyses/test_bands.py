"""Bands against NumPy on closed forms, and the bound on a quantile's error."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sensemble
from sensemble_solvers.analyses.pooled import sketch
from tests.jobs import DECAY, decay, one_state, uniform

LEVELS = [0, 0.025, 0.3, 0.5, 0.975, 1]


def bands(ensemble, **parts):
    return sensemble.run(
        decay(ensemble=ensemble, analysis={"kind": "bands", "quantiles": LEVELS}, **parts)
    )


@pytest.mark.parametrize("size", [1, 2, 1001])
def test_a_small_ensemble_gets_numpys_numbers(size):
    k = np.random.default_rng(0).lognormal(0, 0.5, size)
    result, y = bands({"values": {"k": k}}), 2 * np.exp(-np.outer(k, [1, 2]))
    assert_allclose(result["quantiles"][:, 0], np.quantile(y, LEVELS, axis=0).T, rtol=1e-6)
    assert_allclose(result["mean"][:, 0], y.mean(axis=0), rtol=1e-7)
    assert_allclose(result["std"][:, 0], y.std(axis=0, ddof=1) if size > 1 else np.nan, rtol=1e-7)
    assert not result["quantile_error"].any()
    assert result.labels.quantile == LEVELS


def test_a_large_ensemble_is_within_its_stated_error():
    """A grid comes in order, which is the hardest case for a summary made block by block."""
    size, times = 300_000, np.linspace(0, 2, 40)
    result = bands({"grid": {"k": {"linspace": [0.1, 2, size]}}}, time={"save": times})
    y = 2 * np.exp(-np.outer(np.linspace(0.1, 2, size), times))
    missed = np.abs(result["quantiles"][:, 0] - np.quantile(y, LEVELS, axis=0).T)
    assert (missed <= result["quantile_error"][:, 0] + 1e-8).all()
    neighbours = np.abs(y[size // 2000] - y[0])  # 0.05% apart in rank, where y is steepest.
    assert (result["quantile_error"][1:, 0].max(axis=1) < neighbours[1:]).all()
    assert result["quantile_error"].any()
    assert_allclose(result["std"][:, 0], y.std(axis=0, ddof=1), rtol=1e-6, atol=1e-10)
    assert (result["mean"][0, 0], result["std"][0, 0]) == (2, 0)


@given(
    st.integers(0, 999), st.lists(st.integers(1, 60), min_size=1, max_size=9), st.integers(2, 24)
)
def test_the_bound_holds_for_any_blocks(seed, sizes, kept):
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy((sum(sizes), 4))
    values[:, 1], values[:, 2] = np.sort(values[:, 1]), np.round(values[:, 2])
    values[rng.random(len(values)) < rng.random(), 3] = np.nan
    parts = [sketch.sketch_of(np, x, kept) for x in np.split(values, np.cumsum(sizes)[:-1])]
    while len(parts) > 1:
        parts = [*parts[3:], sketch.merged(parts[:3], kept)]
    levels = np.linspace(0, 1, 23)
    found, error = sketch.quantiles(parts[0], levels)
    with warnings.catch_warnings(action="ignore"):
        wanted = np.nanquantile(values, levels, axis=0).T
    np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))
    assert not (np.abs(found - wanted) > error + 1e-9 * (1 + np.abs(wanted))).any()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("bands", 1_000_000), ("sobol", 300_000)])
def test_memory_does_not_grow_with_the_members(kind, size):
    def peak(members):
        job = decay(ensemble=uniform(members, {"k": [0, 0.1]}), analysis={"kind": kind}, solver={})
        tracemalloc.start()
        try:
            assert (
                sensemble.run(job | {"time": {"save": [1, 2, 3, 4, 5]}})["count"].min() == members
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(8)
    assert peak(4 * size) < 1.1 * peak(size)


def test_a_failed_member_is_left_out_at_all_times():
    """y = 1/(1 - kt), which blows up at 1/k."""
    result = bands({"values": {"k": [0, 0.25, 0.99]}}, model=one_state("k*y^2", k=0))
    assert_allclose(result["mean"][:, 0], [7 / 6, 1.5], rtol=1e-7)
    assert result["count"].tolist() == [[2], [2]]
    assert "the first is member 2" in result.warnings[0]
    assert "k = 0.99" in result.warnings[1]


def test_a_stopped_member_counts_until_it_stops():
    model = DECAY | {"events": [{"when": "y < 1", "stop": True}]}
    result = bands({"values": {"k": [0, 0.5]}}, model=model, time={"save": [1, 2]})
    assert result["count"].tolist() == [[2], [1]]
    assert_allclose(result["mean"][:, 0], [1 + np.exp(-0.5), 2], rtol=1e-7)
    assert "stopped" in result.warnings[0]
