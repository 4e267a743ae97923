"""What every engine promises: independent members, accurate derivatives, nothing silent."""

import numpy as np
import pytest

import sensemble
from sensemble_solvers.engines import ENGINES
from tests.conformance import MODES, engine_params, ordinary_methods
from tests.jobs import LORENZ, TIGHT, decay, lorenz_by_scipy, one_state

ORDERS = {"tsit5": 5, "dop853": 8, "dopri8": 8, "vern7": 7, "vern9": 9, "rodas4": 4, "rodas5p": 5}
ORDERS |= {"kvaerno5": 5, "taylor": 10}
engines = pytest.mark.parametrize("engine", engine_params())
modes = pytest.mark.parametrize(("engine", "mode"), MODES)


@modes
def test_members_are_independent_to_the_bit(engine, mode, request):
    if engine == "diffrax":
        request.getfixturevalue("optimised")

    def run(rows, saves):
        return sensemble.run(
            {
                "model": one_state("k*y^2 - y^n*exp(-t)", k=1, n=1.5),
                "ensemble": {"columns": ["y", "k"], "tensor": rows},
                "time": {"save": saves},
                "analysis": {"kind": "gradient", "mode": mode, "loss": {"sum": "y^2"}},
                "solver": {"engine": engine, "max_steps": 400},
            }
        )

    rng = np.random.default_rng(0)
    rows, saves = rng.uniform(0.1, 0.5, (8, 2)), rng.uniform(0, 2, (8, 3))
    calm = run(rows, saves)
    others = np.array([[50, 50], [np.nan, 1], [-1, 1], [1, -1e9], [0, 1]])
    order = rng.permutation(8)
    mixed = run(np.vstack([rows[:3], others])[order], np.vstack([saves[:3], 9 * saves[3:]])[order])
    back = np.argsort(order)
    assert (mixed["status"][back[3:6]] >= 2).all()
    for name in calm:
        np.testing.assert_array_equal(mixed[name][back[:3]], calm[name][:3], err_msg=name)


@engines
def test_each_cause_of_failure_has_its_status(engine):
    result = sensemble.run(
        {
            "model": one_state("a*y^2 - b*(y - cos(t)) + sqrt(c - t)", a=0, b=0, c=9),
            "ensemble": {
                "values": {"a": [0, 0, 4, 0, None], "b": [0, 1e7, 0, 0, 0], "c": [9, 9, 9, 0.5, 9]}
            },
            "time": {"save": [0, 1]},
            "solver": {"engine": engine, "max_steps": 2000, "method": "tsit5"},
        }
    )
    assert result["status"].tolist() == [0, 2, 3, 4, 5]
    assert result["steps"][[1, 4]].tolist() == [2000, 0]
    assert np.isnan(result["y"][1:, 1]).all()
    np.testing.assert_array_equal(result["y"][:, 0, 0], [1, 1, 1, 1, np.nan])
    np.testing.assert_allclose(result["t_final"][[0, 3, 4]], [1, 0.5, 0], atol=1e-9)
    np.testing.assert_allclose(result["y_final"][3], 1 + 2 / 3 * 0.5**1.5, rtol=1e-5)
    assert [line[:6] for line in result.warnings] == ["1 of 5"] * 4


@modes
def test_derivatives_where_a_state_is_zero_or_a_term_overflows(engine, mode):
    model = {
        "states": {"z": 0, "x": 0, "a": 0, "b": 0, "c": 0, "d": 0},
        "parameters": {"k": 2, "n": 2.5},
        "equations": {
            "z": "-k*sqrt(z) - z^n",
            "x": "k",
            "a": "sqrt(x)",
            "b": "x^n + where(z > 0, z*sqrt(z), 0)",
            "c": "k/(1 + exp(1000*k - x))",
            "d": "1/(1 + (k/x)^2)",
        },
    }
    terms = ["z", "a", "b", "c", "d"]
    job = {
        "model": model,
        "time": {"save": [1]},
        "analysis": {"kind": "gradient", "mode": mode, "loss": {"sum": terms}},
        "solver": TIGHT | {"engine": engine},
    }
    result = sensemble.run(job)
    k, n = 2, 2.5
    # With x = k t: a = 2/3 sqrt(k), b = k^n/(n + 1), c = 0 and d = 1 - pi/4.
    by_k = 1 / (3 * k**0.5) + n * k ** (n - 1) / (n + 1)
    by_n = k**n * (np.log(k) / (n + 1) - 1 / (n + 1) ** 2)
    assert result["status"].tolist() == [0]
    np.testing.assert_allclose(result["loss"], 2 / 3 * k**0.5 + k**n / (n + 1) + 1 - np.pi / 4)
    np.testing.assert_allclose(result["gradient"], [[by_k, by_n]], rtol=1e-6)


@modes
def test_a_derivative_that_is_not_finite_never_has_status_0(engine, mode):
    job = decay(
        model=one_state("-k*y", k=0.5, offset=1),
        ensemble={"values": {"offset": [1, 0]}},
        analysis={"kind": "gradient", "mode": mode, "loss": {"sum": "y + sqrt(offset)"}},
        solver={"engine": engine},
    )
    result = sensemble.run(job)
    assert np.isfinite(result["gradient"]).all(axis=1).tolist() == [True, False]
    assert result["status"].tolist() == [0, 4]


@modes
def test_losses_with_padding_gaps_and_a_failure_that_they_do_not_need(engine, mode):
    nan = np.nan
    result = sensemble.run(
        {
            "model": one_state("k*y^2", k=1),
            "ensemble": {"values": {"y": [0.25, 2, 2, 0.5]}},
            "time": {"save": [[2, 1], [0.25, 1], [0.25, 1], [1]]},
            "analysis": {
                "kind": "gradient",
                "mode": mode,
                "wrt": ["k"],
                "loss": {"sum": ["u*y", "v*y"]},
                "data": {"u": [[1, nan], [1, nan], [1, 1], [1, 1]], "v": [3, None]},
            },
            "solver": TIGHT | {"engine": engine},
        }
    )
    # y = 1/(1/y0 - k t), and its derivative by k is t y^2.
    assert (result["status"] >= 2).tolist() == [False, True, True, False]
    np.testing.assert_allclose(result["loss"], [4 * 0.5, 4 * 4, nan, 4 * 1], rtol=1e-6)
    np.testing.assert_allclose(result["gradient"][:, 0], [4 * 0.5, 4 * 4, nan, 4 * 1], rtol=1e-6)
    np.testing.assert_array_equal(result["t"][3], [1, nan])
    np.testing.assert_array_equal(result["t_final"][[0, 3]], [2, 1])


@modes
def test_vjp_of_lorenz_matches_scipy_and_so_the_other_mode(engine, mode):
    times, rhos = [0, 0.4, 1.1, 2], [5, 20, 28]
    cotangent = np.random.default_rng(1).normal(size=(3, 4, 3))
    result = sensemble.run(
        {
            "model": LORENZ,
            "ensemble": {"values": {"rho": rhos}},
            "time": {"save": times},
            "analysis": {"kind": "vjp", "mode": mode, "cotangent": cotangent},
            "solver": TIGHT | {"engine": engine},
        }
    )
    jacobian = np.array([lorenz_by_scipy(rho, times)[1] for rho in rhos])
    wanted = np.einsum("mto,mtow->mw", cotangent, jacobian)
    np.testing.assert_allclose(result["gradient"], wanted, rtol=1e-6)
    assert "loss" not in result


@engines
def test_float32_stays_float32(engine):
    k = np.linspace(0.1, 2, 21, dtype=np.float32)
    job = decay(
        ensemble={"columns": ["k"], "tensor": k[:, None]},
        analysis={"kind": "jacobian"},
        solver={"engine": engine},
    )
    result = sensemble.run(job)
    assert result.route.dtype == result["y"].dtype == result["jacobian"].dtype == "float32"
    wanted = -2 * np.exp(-np.outer(k, [1, 2])) * [1, 2]
    np.testing.assert_allclose(result["jacobian"][:, :, 0, 0], wanted, rtol=1e-3)


@pytest.mark.parametrize(
    ("engine", "method"),
    [
        pytest.param(*param.values, method, marks=param.marks)
        for param in engine_params()
        for method in ordinary_methods(param.values[0])
    ],
)
def test_error_falls_with_steps_at_the_order_of_the_method(engine, method):
    """Ten turns of a Kepler orbit, which then stands where it began."""
    order = ORDERS[method]
    model = {
        "states": {"x": 0.5, "y": 0, "u": 0, "v": "sqrt(3)"},
        "definitions": {"r3": "(x^2 + y^2)^1.5"},
        "equations": {"x": "u", "y": "v", "u": "-x/r3", "v": "-y/r3"},
    }
    steps, errors = [], []
    # The stiff methods take so many steps that rounding is their error past 1e-10.
    loosest = 1e-5 if method.startswith(("rodas", "kvaerno")) else 1e-9
    for tolerance in loosest * np.geomspace(1, 1e-4, 9):
        solver = {"engine": engine, "method": method, "rtol": tolerance, "atol": tolerance}
        result = sensemble.run({"model": model, "time": {"end": 20 * np.pi}, "solver": solver})
        steps.append(result["steps"][0])
        errors.append(np.abs(result["y"][0, 0] - [0.5, 0, 0, 3**0.5]).max())
    assert -np.polyfit(np.log(steps), np.log(errors), 1)[0] >= order - 0.7


@engines
def test_saves_inside_long_steps_at_a_steady_state(engine):
    k = np.linspace(1, 99.9, 200)
    job = {
        "model": one_state("s - k*y", "s/k", k=1, s=1),
        "ensemble": {"values": {"k": k}},
        "time": {"end": 24, "save": {"count": 18}},
        "solver": {"engine": engine, "rtol": 1e-7, "method": ENGINES[engine].methods[1]},
    }
    result = sensemble.run(job)
    np.testing.assert_allclose(result["y"][:, :, 0] * k[:, None], 1, rtol=1e-5)


@engines
def test_a_late_pulse_is_not_passed_over(engine):
    def area(width, **solver):
        model = one_state("exp(-((t - 50)/w)^2)", 0, w=width)
        job = {"model": model, "time": {"end": 100}, "solver": {"engine": engine} | solver}
        return sensemble.run(job)["y"].item() / width

    np.testing.assert_allclose([area(1), area(0.01, max_step=0.03)], np.pi**0.5, rtol=1e-4)


@modes
def test_a_large_derivative_at_rest_hides_no_small_one(engine, mode):
    model = one_state("5*(b/K - y)", "b/K + d", K=1e-9, b=1e-9, d=1e-12)
    analysis = {"kind": "gradient", "mode": mode, "loss": {"sum": "y"}, "wrt": ["d", "b"]}
    job = {"model": model, "time": {"end": 2}, "analysis": analysis, "solver": {"engine": engine}}
    np.testing.assert_allclose(sensemble.run(job)["gradient"], [[np.exp(-10), 1e9]], rtol=1e-4)


@engines
def test_progress_ends_with_every_member(engine):
    seen = []
    job = decay(ensemble={"grid": {"k": {"linspace": [0, 1, 600]}}}, solver={"engine": engine})
    sensemble.run(job, progress=lambda now: seen.append((now.phase, now.done, now.total)))
    assert (seen[0], seen[-1]) == (("compiling", 0, 600), ("solving", 600, 600))
    assert seen == sorted(seen)
