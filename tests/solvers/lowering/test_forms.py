"""The forms of ensemble, time, names and switches, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import sensemble
from tests.jobs import DECAY, TIGHT, decay, one_state


def assert_decays(result, k, start=2.0):
    wanted = np.reshape(start, (-1, 1)) * np.exp(-np.reshape(k, (-1, 1)) * result["t"])
    np.testing.assert_allclose(result["y"][:, :, 0], wanted, rtol=1e-7)


def test_grid_varies_its_last_name_fastest():
    result = sensemble.run(decay(ensemble={"grid": {"y": [1, 3], "k": {"geomspace": [1, 4, 3]}}}))
    wanted = np.array([[1, 1], [1, 2], [1, 4], [3, 1], [3, 2], [3, 4]])
    np.testing.assert_allclose(result["members"], wanted)
    assert result.labels.column == ["y", "k"]
    assert_decays(result, wanted[:, 1], wanted[:, 0])


@pytest.mark.parametrize("method", ["sobol", "lhs", "random"])
def test_samples_follow_their_distributions_and_their_seed(method):
    distributions = {
        "a": ({"uniform": [2, 5]}, stats.uniform(2, 3)),
        "b": ({"loguniform": [0.01, 10]}, stats.loguniform(0.01, 10)),
        "c": ({"normal": [1, 3]}, stats.norm(1, 3)),
        "d": ({"lognormal": [1, 0.5]}, stats.lognorm(0.5, scale=np.e)),
    }

    def members(seed):
        given = {name: form for name, (form, _) in distributions.items()}
        sample = {"size": 1000, "method": method, "seed": seed, "distributions": given}
        model = one_state("-y", a=0, b=0, c=0, d=0)
        return sensemble.run(decay(model=model, ensemble={"sample": sample}))["members"]

    for column, (_, law) in zip(members(1).T, distributions.values(), strict=True):
        assert stats.kstest(column, law.cdf).statistic < (0.06 if method == "random" else 0.005)
    assert np.array_equal(members(1), members(1))
    assert not np.array_equal(members(1), members(2))


TABLE = np.array([[1, 3], [2, 5], [3, 7]])


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.tolist(),
        np.asfortranarray(TABLE, float),
        TABLE.astype(">f8"),
        TABLE[::-1, ::-1].astype(float)[::-1, ::-1],
        np.frombuffer(b"\0" + TABLE.astype(float).tobytes(), offset=1).reshape(3, 2),
    ],
    ids=["integer", "lists", "fortran", "big-endian", "reversed", "unaligned"],
)
def test_any_layout_of_a_tensor(table):
    result = sensemble.run(decay(ensemble={"columns": ["k", "y"], "tensor": table}))
    assert_decays(result, TABLE[:, 0], TABLE[:, 1])
    assert "members" not in result


@pytest.mark.parametrize(
    ("time", "wanted"),
    [
        ({"end": 3}, [3]),
        ({"end": 0.3, "save": {"every": 0.1}}, [0, 0.1, 0.2, 0.3]),
        ({"end": 2.5, "save": {"every": 1}}, [0, 1, 2]),
        ({"end": -1, "save": {"every": 0.5}}, [0, -0.5, -1]),
        ({"end": 1, "save": {"count": 3}}, [0, 0.5, 1]),
        ({"end": 0, "save": {"every": 1}}, [0]),
        ({"save": [-1, -2]}, [-1, -2]),
        ({"end": 0.3, "save": [0.1 + 0.2]}, [0.1 + 0.2]),
        ({"save": {"tensor": np.array([[2.0, 1.0]])}}, [[2, 1]]),
    ],
)
def test_time(time, wanted):
    result = sensemble.run(decay(time=time))
    assert result["t"].tolist() == wanted
    assert_decays(result, 0.5)


def test_dense_output_is_about_as_accurate_as_the_tolerance():
    for method in ("tsit5", "dop853"):
        time = {"end": 40, "save": {"count": 4001}}
        solver = {"method": method, "rtol": 1e-8, "atol": 1e-8}
        result = sensemble.run({"model": one_state("cos(t)*y"), "time": time, "solver": solver})
        np.testing.assert_allclose(result["y"].ravel(), np.exp(np.sin(result["t"])), rtol=1e-6)
        assert result["steps"][0] < 1000


def test_a_state_as_a_column_or_in_wrt_replaces_its_expression():
    model = DECAY | {"states": {"y": "4*k"}}
    by_k = sensemble.run(decay(model=model, analysis={"kind": "jacobian"}))
    both = sensemble.run(decay(model=model, analysis={"kind": "jacobian", "wrt": ["y", "k"]}))
    column = sensemble.run(
        decay(model=model, ensemble={"values": {"y": [2]}}, analysis={"kind": "jacobian"})
    )
    fall = np.exp(-0.5)
    np.testing.assert_allclose(by_k["jacobian"][0, 0, 0], [2 * fall])
    np.testing.assert_allclose(both["jacobian"][0, 0, 0], [fall, -2 * fall])
    np.testing.assert_allclose(column["jacobian"][0, 0, 0], [-2 * fall, fall])
    assert column.labels.wrt == column.labels["wrt"] == ["k", "y"]


def test_atol_of_one_state():
    model = {"states": {"big": 1, "small": 1e-20}, "equations": {"big": 0, "small": "-9*small"}}
    job = {"model": model, "time": {"end": 1}, "solver": {"atol": {"small": 1e-35}}}
    np.testing.assert_allclose(sensemble.run(job)["y"][0, 0, 1], 1e-20 * np.exp(-9), rtol=1e-4)


def test_a_long_chain_of_definitions_in_any_order():
    chain = {f"d{at}": f"d{at + 1}" for at in range(3000)} | {"d3000": "-k*y"}
    model = DECAY | {"definitions": chain, "equations": {"y": "d0"}}
    assert_decays(sensemble.run(decay(model=model)), 0.5)


@pytest.mark.parametrize(
    ("rate", "good", "slope"),
    [("cos(sqrt(k - n)*t)", 1 - np.pi**2, np.pi**-2), ("sqrt(k - n)*sqrt(k - n)", 0, 2)],
)
def test_only_the_member_whose_derivative_cannot_be_had_fails(rate, good, slope):
    job = {
        "model": one_state(rate, 0, k=1, n=1),
        "ensemble": {"values": {"n": [good, 1]}},
        "time": {"end": 2},
        "analysis": {"kind": "jacobian", "wrt": ["k"]},
        "solver": TIGHT,
    }
    result = sensemble.run(job)
    assert result["status"].tolist() == [0, 4]
    np.testing.assert_allclose(result["jacobian"][0].item(), slope, rtol=1e-6)


def test_a_derivative_at_an_equality_earns_a_warning():
    job = decay(model=one_state("where(k == 0, t, expm1(k*t)/k)", k=0))
    assert not sensemble.run(job).warnings
    assert "equality" in sensemble.run(job | {"analysis": {"kind": "jacobian"}}).warnings[0]
