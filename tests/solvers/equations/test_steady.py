"""`time.steady`: the state that a model reaches, and its derivatives."""

import numpy as np
import pytest
from scipy.special import lambertw

import sensemble
from tests.jobs import one_state

pytestmark = pytest.mark.slow

each_mode = pytest.mark.parametrize("mode", ["forward", "adjoint"])


def steady(model, values=None, **parts):
    job = {"model": model, "time": {"steady": True}, "ensemble": values and {"values": values}}
    return sensemble.run(job | parts)


def check(model, output, exact, values, mode, rtol=1e-9):
    """`exact` takes the parameters, also complex ones."""
    result = steady(
        model, values, analysis={"kind": "gradient", "loss": {"sum": output}, "mode": mode}
    )
    assert not result["status"].any()
    own = {name: np.array(values.get(name, x)) for name, x in model["parameters"].items()}
    slopes = [exact(**own | {name: own[name] + 1e-30j}).imag * 1e30 for name in own]
    np.testing.assert_allclose(result["loss"], exact(**own).real, rtol, 1e-12)
    np.testing.assert_allclose(result["gradient"], np.stack(slopes, axis=1), 10 * rtol, 1e-11)


@each_mode
def test_binding_with_two_conservation_laws(mode):
    model = {
        "states": {"l": "dose", "r": "total", "c": 0},
        "parameters": {"dose": 1, "total": 2, "on": 3, "off": 0.5},
        "reactions": [{"equation": "l + r -> c", "rate": "on*l*r - off*c"}],
    }

    def exact(dose, total, on, off):
        s = dose + total + off / on
        return 2 * dose * total / (s + np.sqrt(s * s - 4 * dose * total))

    check(model, "c", exact, {"dose": np.geomspace(1e-3, 1e3, 50)}, mode, 1e-8)


@each_mode
def test_a_slow_mode_that_was_never_excited_has_its_derivative(mode):
    model = {
        "states": {"x": 0, "y": 1},
        "parameters": {"fast": 1e3, "slow": 1e-4, "level": 1},
        "equations": {"x": "fast*(y - x)", "y": "slow*(level - y)"},
    }
    check(model, "x", lambda fast, slow, level: level + 0 * fast * slow, {"level": [1, 3]}, mode)


@each_mode
def test_an_epidemic_ends_where_its_path_leads(mode):
    model = {
        "states": {"s": 0.99, "i": 0.01},
        "parameters": {"r": 2},
        "equations": {"s": "-r*s*i", "i": "r*s*i - i"},
    }

    def exact(r):
        s = -lambertw(-0.99 * r.real * np.exp(-r.real)).real / r.real
        return s + 1j * r.imag * s * (s - 1) / (1 - r.real * s)

    check(model, "s", exact, {"r": [0.5, 1.2, 2, 4]}, mode, 1e-5)


def test_a_seed_below_the_tolerance_grows_and_an_absent_one_does_not():
    starts = [1e-3, 1e-14, -1e-14, -1e-30, 0, 5]
    result = steady(one_state("y*(4 - y^2)"), {"y": starts})
    np.testing.assert_allclose(result["y"].ravel(), 2 * np.sign(starts), 1e-12)
    assert (result["t"] == np.inf).all()


def test_a_ghost_of_a_steady_state_is_passed():
    model = one_state("(gap + (y - 1)^2)*(3 - y)", 0, gap=1)
    result = steady(model, {"gap": [1e-2, 1e-6, 1e-9, -1e-6]})
    np.testing.assert_allclose(result["y"].ravel(), [3, 3, 3, 1 - 1e-3], 1e-9)


def test_only_the_stable_side_of_a_hopf_point_is_steady():
    model = {
        "states": {"x": 1.5, "y": 1},
        "parameters": {"b": 1},
        "equations": {"x": "1 - (b + 1)*x + x^2*y", "y": "b*x - x^2*y"},
    }
    result = steady(model, {"b": [0.5, 1.9, 2.001, 3]}, solver={"rtol": 0.01})
    assert result["status"].tolist() == [0, 0, 7, 7]
    np.testing.assert_allclose(result["y"][:2, 0], [[1, 0.5], [1, 1.9]], 1e-12)
    assert np.isnan(result["y"][2:]).all()


@pytest.mark.parametrize("rate", ["1e-12", "y", "y^2", "1/(1 + t)", "sin(t) - y"])
def test_what_grows_or_is_driven_for_ever_is_not_steady(rate):
    result = steady(one_state(rate))
    assert result["status"] == 7
    assert "no steady state" in result.warnings[0]


def test_a_saddle_and_an_undamped_centre_are_not_steady():
    toggle = {
        "states": {"x": 1, "y": 1},
        "equations": {"x": "9/(1 + y^2) - x", "y": "9/(1 + x^2) - y"},
    }
    result = steady(toggle)
    assert result["status"] == 7 or np.ptp(result["y"]) > 8
    spring = {"states": {"x": 1 + 1e-5, "v": 0}, "equations": {"x": "v", "v": "1 - x"}}
    assert steady(spring)["status"] == 7


def test_it_waits_for_what_is_still_to_come():
    model = {"states": {"x": 0, "y": 0}, "equations": {"x": "-x", "y": "x + exp(-(t - 500)^2)"}}
    model["doses"] = [{"state": "x", "amount": 1, "at": 1e4, "every": 50, "count": 300}]
    assert steady(model)["y"][0, 0, 1] == pytest.approx(300 + np.sqrt(np.pi), 1e-5)


def test_a_derivative_that_does_not_exist_fails_the_member():
    model = {
        "states": {"a": 1, "b": 0},
        "parameters": {"decay": 0},
        "equations": {"a": "b - a", "b": "a - b - decay*b"},
    }
    assert steady(model)["y"].ravel() == pytest.approx([0.5, 0.5])
    assert steady(model, analysis={"kind": "jacobian"})["status"] == 7


def test_with_an_algebraic_equation_and_second_derivatives():
    model = {
        "states": {"y": 1, "z": 1},
        "parameters": {"p": 3},
        "equations": {"y": "p - z"},
        "algebraic": {"z": "z^3 - y"},
    }
    result = steady(model, analysis={"kind": "hessian", "loss": {"sum": "y"}})
    found = [result[name].item() for name in ("loss", "gradient", "hessian")]
    np.testing.assert_allclose(found, [27, 27, 18], 1e-9)


def test_float32():
    model = one_state("p - y^2", p=1)
    result = steady(model, {"p": np.float32([0.25, 4, 900])}, analysis={"kind": "jacobian"})
    np.testing.assert_allclose(result["jacobian"].ravel(), [1, 0.25, 1 / 60], 1e-5)


def test_it_takes_no_other_time():
    with pytest.raises(sensemble.JobError, match=r"time\.end: a steady state has no time"):
        steady(one_state("-y"), time={"steady": True, "end": 1})


def test_a_broken_conservation_law_is_found_beside_larger_flows():
    model = {
        "states": {"a": 1, "b": 0, "x": 0},
        "parameters": {"decay": 0, "supply": 1e4},
        "equations": {"a": "b - a", "b": "a - b - decay*b", "x": "supply - x"},
    }
    assert steady(model, analysis={"kind": "jacobian"})["status"] == 7


def test_a_very_slow_state_comes_to_rest_and_has_no_wrong_derivative():
    model = {
        "states": {"a": 1, "b": 0},
        "parameters": {"slow": 1, "level": 2},
        "equations": {"a": "slow*(level - a)", "b": "1000*(a - b)"},
    }
    values = {"slow": np.float32([10, 1e-2, 1e-5])}
    np.testing.assert_allclose(steady(model, values)["y"], 2, 1e-3)
    result = steady(model, values, analysis={"kind": "jacobian", "wrt": ["level"]})
    assert result["status"][0] == 0
    np.testing.assert_allclose(result["jacobian"][result["status"] == 0], 1, 1e-3)


@pytest.mark.parametrize("weight", ["i", "exp(-t)"])
def test_an_integral_that_has_faded_is_no_drift(weight):
    model = {
        "states": {"i": 1, "y": 0, "area": 0},
        "parameters": {"p": 2, "k": 3},
        "equations": {"i": "-i", "y": "p - k*y", "area": f"{weight}*y"},
    }
    check(model, "area", lambda p, k: p / (1 + k), {"p": [0, 2], "k": [3, 0.1]}, "forward", 1e-5)


@pytest.mark.parametrize("kind", ["solve", "jacobian", "bands", "sobol"])
def test_it_has_a_summary_and_a_picture(kind):
    sample = {"size": 16, "distributions": {"p": {"uniform": [1, 2]}}}
    result = steady(one_state("p - y^2", p=1), ensemble={"sample": sample}, analysis={"kind": kind})
    assert "t = inf" in result._repr_html_()
    assert result.plot().axes


def test_a_field_and_the_limit_of_its_size():
    def ring(size):
        wave = np.cos(2 * np.pi * np.arange(size) / size)
        model = {"states": {"u": 0 * wave}, "parameters": {"d": 500}, "constants": {"source": wave}}
        return model | {"equations": {"u": "d*(roll(u, 1) + roll(u, -1) - 2*u) - u + source"}}, wave

    model, wave = ring(60)
    result, rate = steady(model, analysis={"kind": "jacobian"}), 4 * np.sin(np.pi / 60) ** 2
    np.testing.assert_allclose(result["y"].ravel(), wave / (1 + 500 * rate), atol=1e-12)
    np.testing.assert_allclose(
        result["jacobian"].ravel(), -rate * wave / (1 + 500 * rate) ** 2, atol=1e-13
    )
    with pytest.raises(
        sensemble.JobError, match="steady states cannot yet be combined with arrays"
    ):
        steady(ring(30_000)[0])
