"""The summary, tables and plots of a population fit, from a result that is written out here."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sensemble_solvers.devices import Transfers
from sensemble_solvers.reports.layout import as_text
from sensemble_solvers.reports.plots.scene import scene_of
from sensemble_solvers.reports.summary import summary
from sensemble_solvers.result import Labels, Result, Route, Timings

DV = np.array([[3.0, 1, 0.5], [4, 2, np.nan]])


@pytest.fixture
def fit():
    arrays = {"t": np.array([[1.0, 2, 3], [1, 2, np.nan]]), "y": DV[..., None], "dv": DV}
    arrays |= {"pred": DV + 1, "ipred": DV + 0.1, "cwres": DV - 2, "cens": 1.0 * (DV == 0.5)}
    arrays |= {"eta": np.array([[0.1, -0.2], [0, 0.3]]), "status": np.zeros(2, np.int8)}
    arrays |= {"theta": np.array([-2.0]), "theta_error": np.array([0.5])}
    arrays |= {"omega": np.array([[np.log(2), 0.1], [0.1, 0.04 / np.log(2)]])}
    arrays |= {"omega_error": np.full((2, 2), 0.02), "shrinkage": np.array([0.1, 0.3])}
    scalars = {"objective": 12.5, "residual_shrinkage": 0.2, "iterations": 7, "ending": 1}
    arrays |= {name: np.array(value) for name, value in scalars.items()}
    labels = Labels(
        ["$a", "b"], ["y"], ["k"], [], ["tsit5"], ending=["converged", "stalled"], random=["u", "v"]
    )
    route = Route("fused", "tsit5", "forward", "cpu", "float64", [])
    return Result(arrays, route, labels, Timings(), Transfers())


def test_the_summary(fit):
    head, objective, fixed, random, pairs = summary(fit)
    assert head.startswith("Fit of 2 subjects: stalled after 7 iterations")
    assert objective.startswith("Objective 12.500")
    assert fixed[1] == ["k", "-2", "0.5", "25.0%"]
    assert random[1][-2:] == ["100.0%", "10.0%"]
    assert pairs[1] == ["u, v", "0.1", "0.02", "20.0%", "0.500"]
    fit.arrays = {"theta": fit["theta"]}
    assert "theta[1]" in as_text(summary(fit))


def test_tables(fit):
    table, dataset = fit.to_pandas(), fit.to_xarray()
    observed = table.dropna(subset="dv")
    assert_array_equal(observed[["dv", "eta[v]"]].T, [[3, 1, 0.5, 4, 2], [-0.2] * 3 + [0.3] * 2])
    assert {*observed["ending"]} == {"stalled"}
    assert table.query("random == 'u' and random_by == 'v'")["omega"].item() == 0.1
    assert dataset["omega"].sel(random="v", random_by="u") == 0.1
    assert (dataset["eta"].sel(member="b", random="v"), dataset["objective"]) == (0.3, 12.5)
    fit.arrays = {"objective": fit["objective"]}
    assert fit.to_pandas().to_dict("list") == {"objective": [12.5]}


def test_plots(fit):
    panels = scene_of(fit.plot())["panels"]
    assert [each["x"]["label"] for each in panels] == ["PRED", "IPRED", "t", "PRED", "u", "v"]
    dots = panels[0]["marks"][0]
    assert (dots["x"], dots["y"]) == ([4, 2, 5, 3], [3, 1, 4, 2])
    (panel,) = scene_of(fit.plot(member=0))["panels"]
    drawn = {mark["label"]: mark["y"] for mark in panel["marks"]}
    assert drawn["PRED"] == [4, 2, 1.5]
    assert (drawn["DV"], drawn["censored, at its limit"]) == ([3, 1], [0.5])


def test_each_endpoint_has_panels_of_its_own(fit):
    fit.arrays["endpoint"] = np.array([[0, 1, 1], [1, 0, 0]])
    fit.labels = replace(fit.labels, endpoint=["DVID = 1", "DVID = $2"])
    panels = scene_of(fit.plot())["panels"]
    assert [panels[at]["marks"][0]["y"] for at in (0, 4)] == [[3, 2], [1, 4]]
    assert [each["x"]["label"] for each in panels[8:]] == ["u", "v"]
    panels = scene_of(fit.plot(member=0))["panels"]
    drawn = [{mark["label"]: mark["y"] for mark in panel["marks"]} for panel in panels]
    assert [(each["PRED"], each["DV"]) for each in drawn] == [([4], [3]), ([2, 1.5], [1])]
    (panel,) = scene_of(fit.plot(member=1, outputs=["DVID = $2"]))["panels"]
    assert panel["title"] == "DVID = $2"
    with pytest.raises(ValueError, match="Did you mean 'DVID = 1'"):
        fit.plot(outputs=["DVID=1"])
    observed = fit.to_pandas().dropna(subset="dv")
    assert observed.query("endpoint == 'DVID = 1'")["dv"].tolist() == [3, 2]
