"""What `import sensemble` exports and loads, and the forms of a result."""

import subprocess
import sys

import numpy as np
import pytest

import sensemble
from sensemble_solvers.result import facts_of, from_facts
from tests.jobs import decay


def test_exports_change_only_on_purpose():
    errors = "Authentication Conflict Job JobCancelled JobFailed JobTimeout Limit NotFound"
    errors += " Sensemble Server Unreachable"
    others = {
        "AsyncClient",
        "Client",
        "Job",
        "Model",
        "Result",
        "__version__",
        "load_petab",
        "plan",
        "run",
    }
    assert set(sensemble.__all__) == others | {f"{name}Error" for name in errors.split()}
    assert all(hasattr(sensemble, name) for name in sensemble.__all__)


def test_heavy_libraries_load_only_when_used():
    code = f"""
import sys, sensemble
assert not {{"jax", "llvmlite", "scipy", "httpx", "pyarrow"}} & set(sys.modules)
sensemble.run({decay()!r})
assert not {{"jax", "scipy", "httpx", "pyarrow"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_jobs_compare_by_value():
    assert (
        sensemble.Job(**decay())
        == sensemble.Job(**decay())
        != sensemble.Job(**decay(time={"end": 1}))
    )


def test_xarray_and_pandas():
    job = decay(
        ensemble={"grid": {"k": [1, 2, 3]}}, analysis={"kind": "jacobian", "wrt": ["y", "k"]}
    )
    result, wanted = sensemble.run(job), -4 * np.exp(-6)
    dataset = result.to_xarray()
    np.testing.assert_allclose(
        dataset["jacobian"].sel(member=2, time=2, output="y", wrt="k"), wanted, 1e-6
    )
    frame = result.to_pandas()
    assert len(frame) == 6
    row = frame.set_index(["member", "t", "output"]).loc[2, 2, "y"]
    np.testing.assert_allclose([row["jacobian[k]"], row["members[k]"]], [wanted, 3], 1e-6)
    ragged = sensemble.run(job | {"time": {"save": [[1], [1, 2], [3]]}})
    assert ragged.to_xarray()["t"].dims == ("member", "time")
    assert ragged.to_pandas()["y"].isna().sum() == 2


def test_facts_from_a_newer_server_are_tolerated():
    result = sensemble.run(decay())
    facts = {
        k: v | {"novelty": 1} if isinstance(v, dict) else v for k, v in facts_of(result).items()
    }
    assert from_facts(result.arrays, facts | {"novelty": 1}, range(1)).route == result.route


def test_a_grids_axes_are_coordinates_and_netcdf_takes_the_dataset(tmp_path):
    import xarray

    grid = {"grid": {"k": [1, 2, 3], "y": [4, 5]}}
    result = sensemble.run(decay(ensemble=grid, analysis={"kind": "jacobian"}))
    dataset = result.to_xarray()
    np.testing.assert_allclose(dataset["y_final"].sel(k=2).squeeze(), np.exp(-4) * np.array([4, 5]))
    dataset.to_netcdf(tmp_path / "result.nc")
    stored = xarray.load_dataset(tmp_path / "result.nc")
    cube = stored.set_index(member=["k", "member_y"]).unstack()
    assert cube["y_final"].sel(k=3, member_y=5).item() == pytest.approx(5 * np.exp(-6))
