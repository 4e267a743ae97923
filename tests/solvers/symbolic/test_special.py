"""The normal tails, the gamma functions and `mod`, against mpmath and NumPy."""

import functools

import mpmath
import numpy as np
import pytest

import sensemble
from sensemble import Job
from sensemble_solvers.analyses import lower
from sensemble_solvers.symbolic.derivatives import tangents
from sensemble_solvers.symbolic.graph import ONE, apply, evaluate, symbol
from sensemble_solvers.symbolic.numeric import NUMPY_OPERATIONS
from sensemble_solvers.symbolic.special import written_out
from tests.conformance import engine_params
from tests.jobs import TIGHT

DTYPES = ["float64", "float32"]
ULPS = 8


def log_ndtr(x):
    return mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))


EXACT = {
    "erfc": (mpmath.erfc, lambda x: -2 / mpmath.sqrt(mpmath.pi) * mpmath.exp(-x * x)),
    "ndtr": (mpmath.ncdf, mpmath.npdf),
    "log_ndtr": (log_ndtr, lambda x: mpmath.npdf(x) / mpmath.ncdf(x)),
    "sigmoid": (mpmath.sigmoid, lambda x: mpmath.sech(x / 2) ** 2 / 4),
    "softplus": (lambda x: mpmath.log1p(mpmath.exp(x)), mpmath.sigmoid),
    "gamma": (mpmath.gamma, lambda x: mpmath.gamma(x) * mpmath.digamma(x)),
    "lgamma": (lambda x: mpmath.log(abs(mpmath.gamma(x))), mpmath.digamma),
}


@functools.cache
def arguments(dtype):
    rng, single = np.random.default_rng(0), dtype == "float32"
    signs = rng.choice([-1, 1], 60)
    parts = [
        rng.uniform(-9, 9, 200),
        rng.uniform(-1, 1, 100) * (14 if single else 38),
        rng.uniform(-1, 1, 60) * (35 if single else 171),
        signs * 10 ** rng.uniform(-15, 0, 60),
        signs * 10 ** rng.uniform(0, 6 if single else 12, 60),
        rng.integers(-5, 4, 60) + signs * 10 ** rng.uniform(-5, -1, 60),
    ]
    x = np.concatenate(parts).astype(dtype)
    return x[x != x.round()]


def on_engine(x, engine, analysis):
    model = {"states": {"s": 0}, "parameters": {"x": 1}, "equations": {"s": 0}}
    model["definitions"] = {f"of_{name}": f"{name}(x)" for name in EXACT}
    job = {"model": model, "ensemble": {"values": {"x": x}}, "time": {"end": 0}}
    job |= {"outputs": list(model["definitions"]), "analysis": analysis}
    return sensemble.run(job | {"solver": {"engine": engine}})


def exactly(function, x):
    with mpmath.workdps(40):
        return np.array([float(function(mpmath.mpf(float(each)))) for each in x])


def assert_close(found, wanted, ulps, floor=0):
    """`floor` is the size below which the error counts as absolute, for a function's zeros."""
    limits = np.finfo(found.dtype)
    fits = (abs(wanted) < limits.max / 100) & (abs(wanted) > limits.tiny * 100)
    with np.errstate(all="ignore"):
        off = abs(found - wanted) / (ulps * limits.eps * np.maximum(abs(wanted), floor))
    assert fits.sum() > len(fits) / 2
    assert off[fits].max() <= 1
    assert (abs(found[abs(wanted) <= limits.tiny * 100]) <= limits.tiny * 200).all()
    assert (abs(found[abs(wanted) >= limits.max / 100]) >= limits.max / 200).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("engine", engine_params())
def test_values_and_slopes_out_to_the_far_tails(engine, dtype):
    x = arguments(dtype)
    result = on_engine(x, engine, {"kind": "jacobian"})
    assert result["y"].dtype == dtype
    for at, (name, (value, slope)) in enumerate(EXACT.items()):
        wanted = exactly(value, x)
        floor = np.where(x < 0, 2, 0) if name == "lgamma" else 0
        assert_close(result["y"][:, 0, at], wanted, ULPS, floor)
        # The slope of erfc or ndtr is exp(-x*x) as written, which magnifies the square's rounding.
        ulps = ULPS + x.astype(float) ** 2 if name in ("erfc", "ndtr") else 2 * ULPS
        floor = {"lgamma": 1, "gamma": abs(wanted)}.get(name, 0)
        assert_close(result["jacobian"][:, 0, at, 0], exactly(slope, x), ulps, floor)


def expanded(expression, x):
    """With NumPy's arithmetic in place of an engine's."""
    with np.errstate(all="ignore"):
        return evaluate(
            written_out([expression], x.dtype.name),
            lambda leaf: x if leaf.number is None else x.dtype.type(leaf.number),
            lambda node, args: NUMPY_OPERATIONS[node.op](*args),
        )[0]


X = symbol("input")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT)
def test_poles_and_infinities_are_scipys(name, dtype):
    x = np.array([0, 1, 2, -1, -2, -1e20, 1e20, 400, np.inf, np.nan], dtype)
    x = x if "gamma" in name else np.append(x, -x)
    with np.errstate(all="ignore"):
        wanted = NUMPY_OPERATIONS[name](x.astype(float)).astype(dtype)
    np.testing.assert_allclose(expanded(apply(name, X), x), wanted, ULPS * np.finfo(dtype).eps)


def test_small_factorials_are_exact():
    found = expanded(apply("gamma", X), np.arange(1.0, 8))
    assert found.tolist() == [1, 1, 2, 6, 24, 120, 720]


@pytest.mark.parametrize("order", [2, 3, 4])
def test_higher_derivatives(order):
    x = np.array([-300.3, -17.2, -15.9, -3.4, -0.7, -0.2, 0.01, 1.5, 9, 25])
    for name, exact in (("lgamma", EXACT["lgamma"][0]), ("log_ndtr", log_ndtr)):
        derivative = apply(name, X)
        for _ in range(order):
            (derivative,) = tangents([derivative], {X: ONE})
        wanted = exactly(functools.partial(mpmath.diff, exact, n=order), x)
        rtol, atol = (1e-13, 0) if name == "lgamma" else (1e-12, 1e-13 * 40 ** (order - 2))
        np.testing.assert_allclose(expanded(derivative, x), wanted, rtol, atol)


def test_a_smooth_function_makes_no_switch():
    rate = " + ".join(f"{name}(y + t)" for name in EXACT)
    job = Job(model={"states": {"y": 1}, "equations": {"y": rate}}, time={"end": 1})
    assert lower(job).problem.jumps is None


def test_mod_has_the_sign_of_its_divisor_and_its_jumps_are_followed():
    a, b = np.array([7.5, -7.5, 7.5, -7.5, 6]), np.array([2.0, 2, -2, -2, 3])
    model = {"states": {"y": 0}, "parameters": {"a": 1, "b": 1}, "equations": {"y": "mod(a*t, b)"}}
    model["definitions"] = {"r": "mod(a, b)"}
    job = {"model": model, "ensemble": {"values": {"a": a, "b": b}}, "time": {"end": 1}}
    job |= {"outputs": ["r", "y"], "analysis": {"kind": "jacobian"}, "solver": TIGHT}
    result = sensemble.run(job)
    rest, teeth = np.mod(a, b), np.floor_divide(a, b)
    area = (teeth * b * b + rest * rest) / (2 * a)
    np.testing.assert_allclose(result["y"][:, 0], np.column_stack([rest, area]), 1e-8)
    np.testing.assert_allclose(result["jacobian"][:4, 0, 1, 0], ((rest - area) / a)[:4], 1e-7)
