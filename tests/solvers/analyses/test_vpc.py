"""The predictive check against the exact distributions of order statistics and of counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sensemble
from sensemble_solvers.analyses.simulation import bins, vpc
from sensemble_solvers.reports.layout import as_text
from sensemble_solvers.reports.summary import summary
from tests.jobs import assert_same_arrays, one_state
from tests.populations import SPREAD, TIMES, level, population, study

STUDIES = 4000


def check(rows, replicates=STUDIES, **analysis):
    return sensemble.run(population(rows, replicates, kind="vpc", **analysis))


def seen(rows):
    return np.reshape([row["DV"] for row in rows if "DV" in row], (-1, len(TIMES)))


def assert_order_statistics(result, means, spread, confidence=0.95):
    """Of 21 values the quantile q is the (20 q + 1)-th, whose probability is a beta variable."""
    rank = 20 * np.array(result.labels.quantile)[:, None] + 1
    found = np.dstack([result["simulated_quantiles"], result["simulated_quantiles_interval"]])
    normals = (found - means[:, None, None]) / np.reshape(spread, (-1, 1, 1))
    wanted = np.array([0.5, (1 - confidence) / 2, (1 + confidence) / 2])
    missed = stats.beta.cdf(stats.norm.cdf(normals), rank, 22 - rank) - wanted
    assert (np.abs(missed) < 4 * np.sqrt(wanted * (1 - wanted) / STUDIES)).all()


def test_the_intervals_are_those_of_order_statistics():
    rows = study([10] * 21)
    result = check(rows, confidence=0.8, quantiles=[0.1, 0.5, 0.95])
    assert_array_equal(result["bin_time"], TIMES)
    assert_allclose(result["observed_quantiles"], np.quantile(seen(rows), [0.1, 0.5, 0.95], 0).T)
    assert_order_statistics(result, level(10), SPREAD, 0.8)
    assert (result["status_counts"][0], result.warnings) == (21 * STUDIES, [])


def test_a_logarithm_of_moles_with_an_empty_row_before_the_dose():
    rows = [{"TIME": 0}, {"TIME": 1, "AMT": 1e-11}, {"TIME": 2, "DV": -26}, {"TIME": 6, "DV": -30}]
    job = {
        "model": one_state("-(1 + eta)*y", 0, eta=0),
        "records": {"rows": rows},
        "population": {"random": {"eta": 1e-12}, "observation": {"mean": "log(y)", "sd": 1e-6}},
        "analysis": {"kind": "vpc", "bins": 2},
    }
    result = sensemble.run(job)
    assert_allclose(result["simulated_quantiles"][:, 1], np.log(1e-11) - [1, 5], atol=1e-3)


def test_each_stratum_has_its_own_check():
    rows = study([10, 50] * 21, ARM=["low $", "high"] * 21)
    for row in rows:
        row["ARM"] = row["ARM"] if "AMT" in row else None
    result = check(rows, stratify="ARM")
    assert (result.labels.stratum, result.warnings) == (["ARM = high", "ARM = low $"], [])
    assert_order_statistics(result, np.concatenate([level(50), level(10)]), SPREAD)
    table = result.to_pandas().dropna(subset="bin")
    assert list(table["stratum"]) == ["ARM = high"] * 9 + ["ARM = low $"] * 9
    assert_array_equal(table["observed_quantiles"], result["observed_quantiles"].ravel())
    assert result.to_xarray()["stratum"].values.tolist() == list(table["stratum"][::3])
    assert len(result.plot().axes) == 2
    assert len(result.plot(outputs="ARM = high").axes) == 1
    assert "ARM = low $" in as_text(summary(result))


def test_prediction_correction_removes_the_dose():
    doses = np.linspace(10, 30, 21)
    job = population(rows := study(doses), STUDIES, kind="vpc", prediction_corrected=True)
    job["population"]["observation"] = {"mean": "y*(1 + a)", "sd": "s*y"}
    result = sensemble.run(job)
    wanted = np.quantile(seen(rows) * 20 / doses[:, None], [0.05, 0.5, 0.95], 0).T
    assert_allclose(result["observed_quantiles"], wanted, rtol=1e-5)
    assert_order_statistics(result, level(20), SPREAD * level(20))


def test_correction_leaves_out_predictions_of_zero():
    result = check(study([0, 10, 10]), 10, prediction_corrected=True)
    assert result["bin_count"].sum() == 6
    assert "3 observations are left out" in result.warnings[0]
    assert "ID 's0'" in result.warnings[0]
    with pytest.raises(sensemble.JobError, match="predicts nothing above 0"):
        check(study([0]), 10, prediction_corrected=True)


def test_shares_beyond_the_limits_are_binomial():
    rows, low, high = study([10] * 21), 1.5, 6.2
    values = seen(rows)
    for row in (row for row in rows if "DV" in row):
        row |= {
            "CENS": int(row["DV"] < low) - int(row["DV"] > high),
            "DV": np.clip(row["DV"], low, high),
        }
    result = check(rows)
    assert result.warnings == []
    assert_allclose(result["observed_quantiles"][:, 1], np.median(values.clip(low, high), 0))
    for side, is_beyond, chance in (
        ("below", values < low, stats.norm.cdf(low, level(10), SPREAD)),
        ("above", values > high, stats.norm.sf(high, level(10), SPREAD)),
    ):
        assert_allclose(result[f"observed_{side}"], is_beyond.mean(axis=0))
        wanted = stats.binom.ppf([0.025, 0.975], 21, chance[:, None])
        assert_allclose(21 * result[f"simulated_{side}_interval"], wanted, atol=1 + 1e-9)
    assert len(result.plot().axes) == 3


def test_failures_are_counted_and_named():
    job = population(study([10, 10], s=[0.3, 9]), 200, kind="vpc")
    job["population"]["observation"] = {"mean": "y", "sd": "sqrt(9 - s + a)"}
    result, solved = sensemble.run(job), sensemble.run(job | {"analysis": {}})
    failed = np.flatnonzero(solved["members"][200:, 0] < 0)
    assert result["status_counts"][4] == len(failed) > 70
    assert f"{len(failed)} of 400 simulations failed, of ID 's1'." in result.warnings[-1]
    assert f"member {200 + failed[0]} of the same job" in result.warnings[-1]
    assert np.isfinite(result["simulated_quantiles_interval"]).all()


def test_blocks_change_nothing_and_progress_rises(monkeypatch):
    job, reports = population(study([10, 20, 30]), 50, kind="vpc"), []
    whole = sensemble.run(job | {"solver": {"verify": 4}})
    assert whole.verification.states < 1e-5
    monkeypatch.setattr(vpc, "_NUMBERS_AT_ONCE", 300)
    assert_same_arrays(sensemble.run(job, progress=lambda now: reports.append(now.done)), whole)
    assert (reports, reports[-1]) == (sorted(reports), 3)


def test_edges_and_another_column():
    rows = [row | {"TAD": row["TIME"] + 10} for row in study([10] * 4)]
    result = check(rows, 10, against="TAD", bins=[0, 5, 11.5, 12])
    assert_array_equal(result["bin_edges"], [[5, 11.5], [11.5, 12]])
    assert result.warnings == ["4 observations lie outside analysis.bins, and are left out."]


def test_unlike_measurements_in_one_bin_earn_a_warning():
    rows = study([10] * 4, DVID=[1, 2] * 2)
    assert any("different DVID" in each for each in check(rows, 10).warnings)
    assert check(rows, 10, stratify="DVID").warnings == []


def test_strata_take_cmt_as_the_model_does():
    rows = study([10] * 4)
    for row, cell in zip(rows, ["y", 2, None, 2, 1, 1, "y", 0] * 2, strict=True):
        row["CMT"] = cell
    result = check(rows, 10, stratify="CMT", bins=1)
    assert (result.labels.stratum, result["bin_count"].tolist()) == (["CMT = 2", "CMT = y"], [4, 8])


def test_automatic_bins_find_the_planned_times():
    planned = np.array([0.5, 1, 2, 4, 8, 12, 24]).repeat(12)
    times = planned * np.random.default_rng(0).uniform(0.9, 1.1, len(planned))
    for given, count in ((times, 7), (planned, "auto"), (planned, 50)):
        assert_array_equal(
            bins.bin_of(given, bins.edges_for(given, count)), np.arange(7).repeat(12)
        )
    assert bins.bin_of(np.ones(3), bins.edges_for(np.ones(3), None)).tolist() == [0] * 3


def test_quantiles_are_numpys():
    values, levels = np.random.default_rng(0).normal(size=(9, 12)), np.array([0, 0.3, 1])
    values[values > 0.5] = np.nan
    assert_allclose(bins.quantiles(values, levels), np.nanquantile(values, levels, axis=1).T)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"stratify": "TIM"}, "analysis.stratify: the records have no column 'TIM'. Did you"),
        ({"stratify": "DV"}, "analysis.stratify: it makes 120 strata"),
        ({"against": "AMT"}, "'AMT' has no value"),
        ({"bins": [8, 9]}, "analysis.bins: no observation"),
        ({"bins": [2, 1]}, "analysis.bins: the edges do not rise"),
        ({"bins": 0}, "analysis.bins: expected auto"),
        ({"replicates": 1}, "ensemble.replicates: an interval needs many"),
    ],
)
def test_refusals(parts, message):
    with pytest.raises(sensemble.JobError, match=message):
        check(study([10] * 40), **parts)


def test_records_without_data_are_refused():
    job = population([{"ID": 1, "TIME": 1, "EVID": 0}], kind="vpc")
    with pytest.raises(sensemble.JobError, match="records: no observation has a DV"):
        sensemble.run(job)
