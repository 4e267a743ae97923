"""Profiles and covariances, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq

import sensemble
from sensemble_solvers.errors import JobError
from tests.jobs import decay_fit, one_state

TIMES = np.linspace(0.5, 4, 8)
SEEN = 1 + 2 * TIMES + 0.3 * np.cos(7 * TIMES)
DESIGN = np.column_stack([TIMES, np.ones(8)])
BEST, (SQUARES,), *_ = np.linalg.lstsq(DESIGN, SEEN)
INVERSE = np.linalg.inv(DESIGN.T @ DESIGN)


def line(loss="(y - seen)^2", model=None, **fields):
    analysis = {"kind": "profile", "loss": {"sum": loss}, "data": {"seen": SEEN}, "wrt": ["a", "y"]}
    model = model or one_state("a", 1, a=1, s=1)
    return {"model": model, "time": {"save": TIMES}, "analysis": analysis | fields}


def ends_of(result):
    return np.array(result.labels.interval_end)[result["interval_end"]].tolist()


@pytest.mark.parametrize("fields", [{}, {"scale": "log"}, {"mode": "adjoint"}])
def test_a_sum_of_squares_has_students_intervals(fields):
    result = sensemble.run(line(confidence=0.9, **fields))
    covariance = INVERSE * SQUARES / 6
    half = stats.t.ppf(0.95, 6) * np.sqrt(np.diag(covariance))
    assert_allclose(result["covariance"][0], covariance, rtol=1e-4)
    assert_allclose(result["interval"], BEST[:, None] + np.outer(half, [-1, 1]), rtol=1e-4)
    wanted = SQUARES + (result["profile_value"] - BEST[:, None]) ** 2 / np.diag(INVERSE)[:, None]
    assert_allclose(result["profile_loss"], wanted, rtol=1e-4)
    assert (ends_of(result), result.warnings) == ([["closed"] * 2] * 2, [])


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_a_threshold_that_the_solvers_error_sets_is_warned_of(mode):
    def with_offset(offset):
        model = one_state("a", 1 + offset, a=1, s=1)
        return sensemble.run(line(model=model, data={"seen": SEEN + offset}, mode=mode))

    result, half = with_offset(2e4), stats.t.ppf(0.975, 6) * np.sqrt(INVERSE[0, 0] * SQUARES / 6)
    assert_allclose(result["interval"][0], [BEST[0] - half, BEST[0] + half], rtol=1e-3)
    assert not result.warnings
    assert "solver's error sets the threshold" in str(with_offset(1e6).warnings)


def test_a_likelihood_with_unknown_noise():
    loss = "0.5*((y - seen)/s)^2 + log(s)"
    result = sensemble.run(line(loss, wrt=["a", "y", "s"], bounds={"s": [1e-3, 10]}))
    rise, noise = stats.chi2.ppf(0.95, 1) / 2, np.sqrt(SQUARES / 8)
    half = np.sqrt(np.diag(INVERSE) * SQUARES * np.expm1(rise / 4))
    assert_allclose(result["interval"][:2], BEST[:, None] + np.outer(half, [-1, 1]), rtol=2e-4)

    def above(s):
        return SQUARES / 2 / s**2 - 4 + 8 * np.log(s / noise) - rise

    wanted = [brentq(above, 0.01, noise), brentq(above, noise, 10)]
    assert_allclose(result["interval"][2], wanted, rtol=2e-4)
    assert_allclose(result["covariance"][0, :2, :2], noise**2 * INVERSE, rtol=1e-4)


def test_a_product_has_open_ends():
    model = one_state("a*b", 1, a=1, b=1)
    result = sensemble.run(line(model=model, wrt=["a", "b", "y"], scale="log"))
    assert ends_of(result) == [["flat"] * 2] * 2 + [["closed"] * 2]
    assert result["interval"][0].tolist() == [0, np.inf]
    bounds = {"a": [0.5, 4], "b": [0.01, 100]}
    result = sensemble.run(line(model=model, wrt=["a", "b", "y"], bounds=bounds))
    assert ends_of(result)[:2] == [["bound"] * 2, ["closed"] * 2]
    assert result["interval"][0].tolist() == [0.5, 4]
    assert "open as far as a bound: a below, a above." in result.warnings[-1]
    assert "0.5 (bound)" in result._repr_html_()


def test_a_better_optimum_is_warned_of():
    """The fit starts at the bottom of the higher of two wells, with a low ridge between them."""
    _, _, higher = np.sort(np.roots([4, 0, -4, 0.2])) + 10
    job = line("((y - 10)^2 - 1)^2/8 + y/40", one_state("0*a", higher, a=1), wrt=["y"], data=None)
    result = sensemble.run(job)
    assert result["estimate"].item() == pytest.approx(higher)
    assert "found a better optimum" in result.warnings[0]


def test_tables_datasets_and_pictures():
    result = sensemble.run(line())
    table, dataset = result.to_pandas(), result.to_xarray()
    ends = table.dropna(subset="interval").set_index(["wrt", "bound"])
    assert ends.loc[("y", "high"), "interval"] == dataset["interval"].sel(wrt="y", bound="high")
    assert set(ends["interval_end"]) == {"closed"}
    assert table["covariance[a, y]"][0] == dataset["covariance"].sel(wrt="a", by="y").item()
    assert [panel.get_xlabel() for panel in result.plot().axes] == ["a", "y"]


@pytest.mark.parametrize(
    ("direction", "title", "row"), [(None, "Hessian:", "d/d y"), ([1, 0], "Hessian times", "slope")]
)
def test_a_hessian_is_shown(direction, title, row):
    result = sensemble.run(line(kind="hessian", direction=direction))
    assert result.plot().get_suptitle().startswith(title)
    assert f"<td>{row}</td>" in result._repr_html_()
    assert f"<td>{2 * TIMES.sum():.7g}</td>" in result._repr_html_()
    name = "hessian" if direction is None else "hessian_product"
    assert result.to_xarray()[name].values.flat[1] == pytest.approx(2 * TIMES.sum())
    assert any(column.startswith(name) for column in result.to_pandas())


def test_progress_rises_and_can_stop_the_job():
    seen, job = [], decay_fit(20, kind="profile")
    sensemble.run(job, progress=lambda now: seen.append(now.done))
    assert (seen, seen[-1]) == (sorted(seen), 20)
    with pytest.raises(ZeroDivisionError):
        sensemble.run(job, progress=lambda now: 1 / (now.done < 10))


def test_subjects_are_refused():
    with pytest.raises(JobError, match="starts of one fit"):
        sensemble.run(line() | {"ensemble": {"values": {"s": [1, 2]}}})
