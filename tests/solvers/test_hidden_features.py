"""Rates and conditions with features that can lie between a step's stages, against closed forms."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats

import sensemble
from benchmarks.accuracy.family import Family
from benchmarks.accuracy.measure import BOUND
from benchmarks.accuracy.smooth import TANK
from benchmarks.accuracy.special import erf, positive, wright_omega
from benchmarks.accuracy.sweep import sweep


def ranges(**bounds):
    return lambda random: {name: random.loguniform(*ends) for name, ends in bounds.items()}


def integral(rate, end, primitive, peaks=None, **bounds):
    """y' = rate, from 0."""
    model = {"states": {"y": 0}, "equations": {"y": rate}}

    def solution(t, **parameters):
        with np.errstate(all="ignore"):
            return [np.where(t > 0, primitive(t, **parameters), 0)]

    return Family(rate, model, end, ranges(**bounds), solution, peaks=peaks)


def normal(x):
    return (1 + erf(x / math.sqrt(2))) / 2


def erlang(n, x):
    """The integral of x^n e^-x / n! from 0."""
    density = scipy.special.xlogy(n, x.real) - x.real - math.lgamma(n + 1)
    return scipy.special.gammainc(n + 1, x.real) + 1j * x.imag * np.exp(density)


def beta(a, b, x):
    return scipy.special.betainc(a, b, x.real) + 1j * x.imag * scipy.stats.beta.pdf(x.real, a, b)


def inverse_gaussian(t, m, s):
    root = np.sqrt(m / t) / s
    return normal(root * (t / m - 1)) + np.exp(2 / s**2) * tail(root * (t / m + 1))


def tail(x):
    return scipy.special.ndtr(-x.real) - 1j * x.imag * np.exp(-(x.real**2) / 2) / (2 * np.pi) ** 0.5


def hyperbola(u, e):
    """The integral of sqrt(u^2 + e^2)."""
    return (u * np.sqrt(u * u + e * e) + e * e * np.arcsinh(u / e)) / 2


def triangle(t, c, w):
    def primitive(u):
        return sum(k * hyperbola(u + shift * w, w / 300) for k, shift in ((1, -1), (-2, 0), (1, 1)))

    return (primitive(t - c) - primitive(-c)) / w


def softplus(x):
    return positive(x) + np.log1p(np.exp(np.where(x.real > 0, -x, x)).real) + slope_of_softplus(x)


def slope_of_softplus(x):
    return 1j * x.imag * (scipy.special.expit(x.real) - (x.real > 0))


def window(t, c, w):
    """The integral of tanh((t - c)/w) - tanh((t - c)/w - 6)."""

    def primitive(u):
        return softplus(2 * u) - softplus(2 * u - 12)

    return w * (primitive((t - c) / w) - primitive(-c / w))


def crests(t, w, n=40):
    """The integral of cos(wt)^2n, from its Fourier series."""
    waves = sum(
        math.comb(2 * n, n - k) / 4**n * np.sin(2 * k * w * t) / (k * w) for k in range(1, n + 1)
    )
    return math.comb(2 * n, n) / 4**n * t + waves


INTEGRALS = {
    "lognormal": integral(
        "where(t > 0, exp(-(log(t/m)/s)**2/2)/(t*s*sqrt(2*pi)), 0)",
        100,
        lambda t, m, s: normal(np.log(t / m) / s),
        lambda m, s: [m, m * np.exp(s)],
        m=(0.01, 10),
        s=(0.05, 0.5),
    ),
    "transit": integral(
        "k*exp(30*log(k*t) - k*t - lgamma(31))",
        100,
        lambda t, k: erlang(30, k * t),
        lambda k: [30 / k],
        k=(1, 1000),
    ),
    "transit after a lag": integral(
        "where(t > lag, k*exp(30*log(k*(t - lag)) - k*(t - lag) - lgamma(31)), 0)",
        100,
        lambda t, k, lag: erlang(30, k * positive(t - lag)),
        lambda k, lag: [lag + 30 / k],
        k=(1, 1000),
        lag=(0.1, 20),
    ),
    "transit as a power": integral(
        "k*(k*t)**30*exp(-k*t)/gamma(31)",
        100,
        lambda t, k: erlang(30, k * t),
        lambda k: [30 / k],
        k=(1, 1000),
    ),
    "inverse Gaussian": integral(
        "where(t > 0, sqrt(m/(2*pi*t**3))/s*exp(-(t - m)**2/(2*s**2*m*t)), 0)",
        100,
        inverse_gaussian,
        lambda m, s: [m, m * (1 + s)],
        m=(0.01, 10),
        s=(0.1, 0.5),
    ),
    "fronts in log time": integral(
        "where(t > 0, (erf(log(t/m)/0.1) - erf(log(t/m)/0.1 - 4))/m, 0)",
        100,
        lambda t, m: sum(
            sign * (t / m * (1 + erf(u)) - np.exp(shift / 10 + 0.0025) * (1 + erf(u - 0.05)))
            for sign, shift in ((1, 0), (-1, 4))
            for u in [np.log(t / m) / 0.1 - shift]
        ),
        lambda m: [1.2 * m],
        m=(0.01, 10),
    ),
    "beta": integral(
        f"(t/d)**150*(1 - t/d)**3000/d/{scipy.special.beta(151, 3001)}",
        1,
        lambda t, d: beta(151, 3001, t / d),
        lambda d: [d / 21],
        d=(1, 20),
    ),
    "rounded triangle": integral(
        "(sqrt((t - c - w)**2 + (w/300)**2) - 2*sqrt((t - c)**2 + (w/300)**2)"
        " + sqrt((t - c + w)**2 + (w/300)**2))/w",
        100,
        triangle,
        lambda c, w: [c],
        c=(5, 95),
        w=(0.1, 3),
    ),
    "window": integral(
        "tanh((t - c)/w) - tanh((t - c)/w - 6)",
        100,
        window,
        lambda c, w: [c + 3 * w],
        c=(5, 95),
        w=(0.01, 3),
    ),
    "crests": integral("cos(w*t)**80", 100, crests, w=(0.02, 2)),
    "ripple": integral(
        "1 + a*sin(w*t)",
        100,
        lambda t, a, w: t + a * (1 - np.cos(w * t)) / w,
        a=(1e-6, 0.03),
        w=(2, 40),
    ),
}


def assert_right(family, counts, tolerances=(1e-4, 1e-6), **solver):
    scores = sweep(family, counts, tolerances, **solver)
    assert {run: s for run, s in scores.items() if s.failed or s.worst > BOUND} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", INTEGRALS)
def test_a_narrow_feature_of_a_rate_is_integrated(name):
    assert_right(INTEGRALS[name], {"states": 10_000, "forward": 1000})


@pytest.mark.parametrize("amplitude", ["a", "x"])
def test_a_pulse_of_no_height_still_has_a_derivative(way, amplitude):
    rates = {"x": 0, "y": f"{amplitude}*exp(-((t - c)/0.05)**2)"}
    model = {"states": {"x": "a", "y": 0}, "parameters": {"a": 0, "c": 1}, "equations": rates}
    area = 0.05 * math.sqrt(math.pi)
    way.check(model, [100], lambda t, a, c: (a, a * area), {"c": [13, 41, 77]})


def test_a_root_beside_a_pole_of_the_tangent_is_found():
    model = {
        "states": {"n": 0},
        "parameters": {"w": 1},
        "equations": {"n": 0},
        "events": [{"when": "tan(w*t) > 5", "set": {"n": "n + 1"}}],
    }
    w = np.linspace(0.1, 3, 500)
    result = sensemble.run({"model": model, "ensemble": {"values": {"w": w}}, "time": {"end": 20}})
    wanted = np.floor((20 * w - math.atan(5)) / math.pi) + 1
    np.testing.assert_array_equal(result["y"][:, 0, 0], wanted)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("share", ["s/(half + s)", "1 - half/(half + s)"])
def test_a_substrate_does_not_cross_its_pole_with_status_0(share, dtype):
    random = np.random.default_rng(0)
    most, half = 10 ** random.uniform(0, 1, 5000), 10 ** random.uniform(-5, 1, 5000)
    result = sensemble.run(
        {
            "model": {
                "states": {"s": 100},
                "parameters": {"most": 1, "half": 1},
                "equations": {"s": f"-most*({share})"},
            },
            "ensemble": {"values": {"most": most, "half": half}},
            "time": {"end": 60},
            "solver": {"dtype": dtype},
        }
    )
    wanted = half * wright_omega(np.log(100 / half) + (100 - most * 60) / half).real
    is_ok = result["status"] == 0
    assert is_ok[half > (1e-2 if dtype == "float32" else 0)].all()
    np.testing.assert_allclose(result["y"][is_ok, 0, 0], wanted[is_ok], atol=0.1)


@pytest.mark.slow
def test_a_tank_that_fills_comes_to_rest_with_its_derivatives():
    family = Family(
        "fill",
        {"states": {"h": 0}, "equations": {"h": "k*sqrt(full - h)"}},
        20,
        ranges(full=(0.5, 10), k=(0.1, 1)),
        lambda t, full, k: [full - positive(np.sqrt(full) - k * t / 2) ** 2],
    )
    assert_right(family, {"states": 5000, "forward": 2000, "adjoint": 500})


@pytest.mark.slow
@pytest.mark.parametrize("ratio", ["half/c", "2*half/(c + c)"])
def test_a_hill_term_of_a_decayed_state_stays_off(ratio):
    rates = {"c": "-k*c", "effect": f"1/(1 + ({ratio})**1.5)"}
    model = {
        "states": {"c": 10, "effect": 0},
        "parameters": {"k": 1, "half": 2},
        "equations": rates,
    }
    k = np.geomspace(0.1, 100, 500)
    result = sensemble.run({"model": model, "ensemble": {"values": {"k": k}}, "time": {"end": 300}})
    assert (result["status"] == 0).all()
    np.testing.assert_allclose(result["y"][:, 0, 1], np.log1p(5**1.5) / (1.5 * k), rtol=1e-4)


@pytest.mark.every_engine
@pytest.mark.parametrize(("rate", "slope"), [("7 - k*y", -7), ("k*c - k*(y + c)", 0)])
def test_a_state_at_rest_to_the_bit_keeps_its_derivatives(way, rate, slope):
    """There no error bounds the step, and an adjoint through unstable steps would be noise."""
    model = {"states": {"y": 0}, "parameters": {"k": 1, "c": 1}, "equations": {"y": rate}}
    model["states"]["x"], model["equations"]["x"] = 1, "-x" if slope else 0
    random = np.random.default_rng(0)
    k, c = random.uniform(2, 5, 200), random.uniform(1, 100, 200)
    found = way.run(model, [60], {"k": k, "c": c}, ["k"], ["y"])
    np.testing.assert_allclose(found["jacobian"].ravel(), slope / k**2, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "tsit5"])
@pytest.mark.parametrize("level", [0, 1])
def test_the_root_of_a_value_that_has_decayed_adds_up_to_nothing(method, level):
    rates = {"x": f"k*({level} - x)", "y": f"(x - {level})^n"}
    model = {"states": {"x": level + 1, "y": 0}, "parameters": {"k": 1, "n": 1}, "equations": rates}
    grid = {"k": {"geomspace": [1, 30, 100]}, "n": [0.5, 0.75] + [0.25] * (not level)}
    job = {"model": model, "ensemble": {"grid": grid}, "time": {"end": 100}}
    result = sensemble.run(job | {"solver": {"method": method}})
    rate = result["members"].prod(axis=1)
    np.testing.assert_allclose(result["y"][:, 0, 1], -np.expm1(-100 * rate) / rate, rtol=1e-4)


@pytest.mark.slow
def test_no_tank_fails_in_its_last_instant():
    assert_right(TANK, {"forward": 50_000}, [1e-9])


def adjoint_gradient(rates, start, values, end, output, **defaults):
    model = {"states": start, "parameters": dict.fromkeys(values, 1) | defaults, "equations": rates}
    analysis = {"kind": "gradient", "mode": "adjoint", "loss": {"sum": output}}
    job = {"model": model, "ensemble": {"values": values}, "time": {"end": end}}
    return sensemble.run(job | {"analysis": analysis})


@pytest.mark.parametrize(
    ("term", "p", "primitive"),
    [
        ("cos(a*t)", 1, lambda a: np.sin(10 * a) / a),
        ("1/(1 + a*t)^2", 1, lambda a: 10 / (1 + 10 * a)),
        ("1/(1 + (a*t - 20)^2)", 0, lambda a: (np.arctan(10 * a - 20) + np.arctan(20)) / a),
    ],
)
def test_a_large_derivative_does_not_hide_a_small_one_from_the_adjoint(term, p, primitive):
    a = np.geomspace(1, 30, 200)
    result = adjoint_gradient({"x": f"k + p*{term}"}, {"x": 0}, {"a": a}, 10, "x", p=p, k=1e7)
    np.testing.assert_allclose(result["gradient"][:, 1] * a, primitive(a) * a, 1e-4, 1e-4)


def test_the_adjoint_of_a_ratio_of_decayed_states_takes_few_steps():
    a, rates = np.linspace(1.1, 3, 50), {"x": "-a*x", "y": "-b*y", "z": "x/(x + y)"}
    result = adjoint_gradient(rates, {"x": 1, "y": 1, "z": 0}, {"a": a}, 200, "z", b=1)
    np.testing.assert_allclose(result["gradient"][:, 0], -np.log(2) / (a - 1) ** 2, rtol=1e-4)
    assert result["steps"].max() < 1000


def test_the_root_of_a_decayed_state_adds_nothing_to_a_derivative():
    a = np.geomspace(0.1, 30, 200)
    result = adjoint_gradient({"x": "-a*x", "y": "sqrt(x)"}, {"x": 1, "y": 0}, {"a": a}, 1000, "y")
    np.testing.assert_allclose(result["gradient"][:, 0], -2 / a**2, rtol=1e-4)
