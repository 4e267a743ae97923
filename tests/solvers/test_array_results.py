"""Results of models with arrays: by name, as datasets, tables, summaries and pictures."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
import xarray
from pyarrow import parquet

import sensemble
from sensemble_solvers.formats.result_source import Source
from sensemble_solvers.formats.results import FORMATS
from sensemble_solvers.reports.plots.scene import scene_of

RATES = np.arange(1.0, 7).reshape(2, 3) / 10
DECAYED = np.exp(-RATES)


def decays(kind, shape=(2, 3), **analysis):
    """u = a exp(-K t)"""
    parameters = {"a": 1, "K": RATES.reshape(shape)}
    states = {"u": {"shape": shape, "value": "a"}, "z": 1}
    return {
        "model": {"states": states, "parameters": parameters, "equations": {"u": "-K*u", "z": 0}},
        "ensemble": {"values": {"a": [1, 2]}},
        "time": {"save": [0, 1]},
        "analysis": {"kind": kind, **analysis},
    }


@pytest.fixture(scope="module")
def shared():
    return sensemble.run(decays("gradient", loss={"final": "sum(u)"}, shared=["K"]))


@pytest.fixture(scope="module")
def wide(shared):
    """Numbered entries: a million shared ones, 300 in wrt and 100,000 outputs."""
    shapes = {"u": [250, 400], "K": [1000, 1000], "a": [300]}
    outputs = [f"u[{row}, {column}]" for row in range(250) for column in range(400)]
    labels = replace(
        shared.labels, shapes=shapes, output=outputs, wrt=[f"a[{n}]" for n in range(300)]
    )
    own = {
        "y": (2, 2, 100_000),
        "y_final": (2, 100_000),
        "gradient": (2, 300),
        "shared_gradient": (10**6,),
    }
    numbered = {
        name: np.arange(np.prod(shape), dtype=float).reshape(shape) for name, shape in own.items()
    }
    return replace(shared, labels=labels, arrays={**shared, **numbered})


def written(result, kind):
    return io.BytesIO(b"".join(FORMATS[kind].write(Source.of(result))))


def test_unpack_gives_views_in_the_models_shapes(shared):
    np.testing.assert_allclose(shared.unpack("shared_gradient")["K"], -3 * DECAYED, rtol=1e-5)
    y = shared.unpack("y")
    assert (y["u"].shape, y["z"].shape, np.shares_memory(y["u"], shared["y"])) == (
        (2, 2, 2, 3),
        (2, 2),
        True,
    )
    result = sensemble.run(decays("jacobian", wrt=["K[1, 2]", "u"]))
    by = result.unpack("jacobian")["u"]
    np.testing.assert_allclose(
        by["u"][0, 1], np.diag(DECAYED.ravel()).reshape(2, 3, 2, 3), rtol=1e-5
    )
    assert by["K[1, 2]"][1, 1, 1, 2] == pytest.approx(-2 * DECAYED[1, 2], rel=1e-5)
    assert result.to_xarray()["jacobian_u_u"].dims[2:] == ("u_0", "u_1", "wrt_u_0", "wrt_u_1")
    with pytest.raises(ValueError, match="no axis"):
        shared.unpack("loss")


def test_both_axes_of_a_hessian_have_names():
    job = decays("hessian", loss={"final": "sum(u)"}, wrt=["K"])
    result, wanted = sensemble.run(job), np.diag(DECAYED.ravel())
    np.testing.assert_allclose(
        result.unpack("hessian")["K"]["K"][0], wanted.reshape(2, 3, 2, 3), 1e-5
    )
    assert result.to_xarray()["hessian_K_K"].dims[-1] == "by_K_1"
    last = result.to_pandas().iloc[-1]
    assert (last["by"], last["hessian"]) == ("K[1, 2]", pytest.approx(2 * wanted[-1, -1], 1e-5))


def test_a_dataset_has_the_arrays_axes_and_the_route_and_can_be_saved(shared):
    dataset = shared.to_xarray().isel(member=1)
    assert dataset["u"].dims == ("time", "u_0", "u_1")
    assert dataset["shared_gradient"].sel(entry="K[1, 0]") == dataset["shared_gradient_K"][1, 0]
    assert (dataset.attrs["mode"], dataset.attrs["reasons"]) == (
        shared.route.mode,
        shared.route.reasons,
    )
    saved = xarray.load_dataset(io.BytesIO(dataset.to_netcdf(engine="scipy")))
    assert saved.attrs["derivatives"] == dataset.attrs["mode"]
    np.testing.assert_allclose(saved["u"][1], 2 * DECAYED, rtol=1e-5)


def test_every_format_holds_a_shared_gradient_beside_an_empty_one(shared):
    arrays = {**shared, "gradient": np.empty((2, 0))}
    result = replace(shared, labels=replace(shared.labels, wrt=[]), arrays=arrays)
    wanted = result["shared_gradient"].tolist()
    assert np.load(written(result, "npz"))["gradient"].shape == (2, 0)
    assert json.load(written(result, "json"))["arrays"]["shared_gradient"] == wanted
    rows = parquet.read_table(written(result, "parquet")).to_pydict()
    assert (rows["shared_gradient"][-7:], rows["entry"][-1]) == ([None, *wanted], "K[1, 2]")
    assert written(result, "csv").read().count(b"\n") == 1 + 2 * 2 * 7 + 6
    assert "shared parameters" in result.plot().get_suptitle()


def test_a_wide_result_is_told_briefly(wide):
    assert (len(wide.labels.entry), wide.labels["entry"][-2]) == (10**6, "K[999, 998]")
    assert len(repr(wide)) < 400
    assert len(html := wide._repr_html_()) < 5000
    assert "K (1000, 1000)</td><td>0 to 1e+06" in html


def test_a_wide_axis_gets_rows_in_place_of_columns(wide):
    table = replace(wide, arrays={name: wide[name] for name in ("t", "y", "gradient")}).to_pandas()
    assert list(table) == ["member", "t", "output", "y", "wrt", "gradient"]
    assert table["y"].dropna().tolist() == list(range(400_000))
    assert table.iloc[399_999][["member", "t", "output"]].tolist() == [1, 1, "u[249, 399]"]
    assert table.iloc[-1][["member", "wrt", "gradient"]].tolist() == [1, "a[299]", 599]


@pytest.mark.filterwarnings("error")
def test_fields_are_drawn_over_time_or_in_snapshots():
    line = sensemble.run(decays("solve", (6,)))
    field, number = scene_of(line.plot(member=1))["panels"]
    np.testing.assert_allclose(
        np.array(field["marks"][0]["values"])[:, 1], 2 * DECAYED.ravel(), rtol=1e-5
    )
    assert (field["y"]["label"], number["y"]["label"]) == ("index of u", "z")
    assert line.plot(outputs="u[2]").axes[0].get_ylabel() == "u[2]"
    _, last = scene_of(sensemble.run(decays("solve")).plot(outputs="u"))["panels"]
    assert last["title"] == "t = 1"
    np.testing.assert_allclose(last["marks"][0]["values"], DECAYED, rtol=1e-5)
