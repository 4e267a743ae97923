"""Plots, notebook summaries and tables of every analysis."""

import numpy as np
import pytest

import sensemble
from tests.jobs import decay, decay_fit, one_state, sir

ONE_TIME = {"time": {"end": 9}}
FAILING = {"ensemble": {"values": {"k": [None, None]}}}
SUBJECTS = decay_fit(2, data={"seen": np.outer([1, 2], decay_fit()["analysis"]["data"]["seen"])})
PLOTS = {
    "a few members": (sir("solve", 3), "member 2"),
    "many members": (sir("solve", 30_000), "2.5% to 97.5%"),
    "a histogram": (sir("solve") | ONE_TIME, "256 members at t = 9"),
    "a map": (sir("solve") | ONE_TIME | {"ensemble": {"grid": {"I": [0, 1], "beta": [1]}}}, "beta"),
    "own times": (decay(ensemble={"grid": {"k": [1, 2]}}, time={"save": [[1], [2, 1]]}), "k = 2"),
    "a jacobian": (sir("jacobian"), "the median of 256 members"),
    "local": (sir("local", 1) | ONE_TIME, "Normalised sensitivities"),
    "a gradient": (sir("gradient", loss={"sum": "I"}), "gamma"),
    "bands": (sir("bands"), "median"),
    "a band at one time": (sir("bands", quantiles=[0.9]) | ONE_TIME, "90%"),
    "sobol": (sir("sobol"), "first-order index"),
    "morris at one time": (sir("morris") | ONE_TIME, "effects at t = 9"),
    "no variance": (sir("dgsm") | {"time": {"save": [0]}}, "no variance"),
    "starts": (decay_fit(), "5 reached the best"),
    "a profile": (decay_fit(wrt=["y"]) | {"ensemble": {"grid": {"k": [1, 2]}}}, "least loss"),
    "subjects": (SUBJECTS, "Fits of 2 members"),
    "failed members": (decay(**FAILING, analysis={"kind": "jacobian"}), "Derivatives"),
    "failed starts": (decay_fit() | FAILING, "best of 2 starts"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", PLOTS)
@pytest.mark.slow
def test_every_result_has_a_labelled_picture_a_summary_and_a_table(case, tmp_path):
    job, words = PLOTS[case]
    result = sensemble.run(job)
    figure = result.plot(tmp_path / "plot.svg")
    assert words in (tmp_path / "plot.svg").read_text()
    assert all(panel.get_xlabel() or panel.get_ylabel() for panel in figure.axes)
    assert "Route: fused" in result._repr_html_()
    assert set(result.to_xarray()) == set(result) - {"t"}
    assert bytes(result.to_xarray().to_netcdf())
    assert result.to_pandas()["output"][0] == result.labels.output[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["local", "sobol"])
def test_long_names_stay_in_the_picture(kind):
    names = [f"{'phosphorylation_' * 6}{at}" for at in range(4)]
    model = one_state(f"-y*({' + '.join(names)})", 1, **dict.fromkeys(names, 1))
    model["definitions"] = {f"of_{name}": "y" for name in names[:3]}
    sample = {"size": 64, "distributions": {name: {"uniform": [0, 1]} for name in names}}
    job = decay(model=model, ensemble={"sample": sample}, analysis={"kind": kind})
    figure = sensemble.run(job | {"outputs": [*model["definitions"]]}).plot()
    figure.draw_without_rendering()
    assert figure.get_tightbbox().width <= figure.get_figwidth()


@pytest.mark.parametrize(
    ("job", "names", "rows"),
    [(decay_fit(), ["estimate"], 5), (sir("bands") | ONE_TIME, ["t", "mean", "status_counts"], 2)],
)
def test_some_of_the_arrays_have_a_table_and_a_summary(job, names, rows):
    result = sensemble.run(job)
    result.arrays = {name: result[name] for name in names}
    assert len(result.to_pandas()) == rows
    assert "Route: fused" in result._repr_html_()


def test_a_plot_shows_what_was_asked_for():
    result = sensemble.run(sir("solve", 100))
    figure = result.plot(outputs="I", member=-1)
    (panel,) = figure.axes
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), result["y"][99, :, 1])
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="Did you mean 'I'"):
        result.plot(outputs=["i"])
    with pytest.raises(ValueError, match="0 to 99"):
        result.plot(member=100)


def test_a_table_of_indices_has_a_row_for_each():
    result = sensemble.run(sir("sobol"))
    row = result.to_pandas().set_index(["t", "output", "column"]).loc[20, "I", "gamma"]
    assert row["total_order"] == result["total_order"][1, 1, 1]
    assert row["first_order_interval[high]"] == result["first_order_interval"][1, 1, 1, 1]


def test_ids_stay_text(tmp_path):
    result = sensemble.run(decay(ensemble={"ids": ["<script>$\\oops$"]}))
    assert "&lt;script&gt;" in result._repr_html_()
    assert "<script>" not in result._repr_html_()
    result.plot(tmp_path / "plot.svg")
    assert "oops" in (tmp_path / "plot.svg").read_text()


def test_a_fits_plot_shows_the_model_between_the_data():
    result = sensemble.run(decay_fit())
    k, first = result["estimate"][np.argmin(result["loss"])]
    (curve,) = (line for line in result.plot().axes[0].lines if line.get_label() == "fit")
    t, y = curve.get_data()
    assert (t[0], t[-1], len(t) > 100) == (0, 3, True)
    np.testing.assert_allclose(y, first * np.exp(-k * t), 1e-5)
