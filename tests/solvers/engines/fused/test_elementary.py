"""The vector functions against mpmath, at the bounds that `docs/engines.md` states."""

import itertools

import mpmath
import numpy as np
import pytest

import sensemble

DTYPES = ["float64", "float32"]
ULPS = {"exp": 1.5, "log": 1, "sin": 2.5, "cos": 2.5, "tanh": 3.5}
COUNT = 1500


def on_lanes(expression, dtype, **columns):
    """Evaluate through a job. Inputs must be finite, so each is a quotient that need not be."""
    values = {}
    for name, column in columns.items():
        column = np.asarray(column, dtype)
        values[f"{name}_over"] = np.nan_to_num(column, nan=0, posinf=1, neginf=-1)
        values[f"{name}_under"] = np.isfinite(column).astype(dtype)
    model = {
        "states": {"s": 0},
        "parameters": dict.fromkeys(values, 1),
        "definitions": {name: f"{name}_over/{name}_under" for name in columns} | {"f": expression},
        "equations": {"s": 0},
    }
    job = {"model": model, "ensemble": {"values": values}, "time": {"end": 0}, "outputs": ["f"]}
    return sensemble.run(job)["y"][:, 0, 0]


def ulps_off(found, function, *columns):
    with mpmath.workprec(160):
        exact = [
            function(*map(mpmath.mpf, map(float, args))) for args in zip(*columns, strict=True)
        ]
        spacing = np.spacing(np.abs(np.array([float(x) for x in exact], found.dtype)))
        rows = zip(found.tolist(), exact, spacing.tolist(), strict=True)
        return np.array([float(abs(got - want) / ulp) for got, want, ulp in rows])


def arguments(name, dtype):
    rng, limits = np.random.default_rng(1), np.finfo(dtype)
    lowest, highest = np.log(float(limits.smallest_subnormal)), np.log(float(limits.max)) - 1e-3
    signs = rng.choice([-1, 1], COUNT)
    any_size = np.exp(rng.uniform(lowest, highest, COUNT))
    small = signs * 10 ** rng.uniform(-12, 0, COUNT)
    if name == "exp":
        return [rng.uniform(lowest, highest, COUNT), rng.uniform(-2, 2, COUNT), small]
    if name == "log":
        return [any_size, rng.uniform(0.5, 2, COUNT), 1 + small / 2]
    near_zeros = rng.integers(1, 6000, COUNT) * np.pi / 2
    wide = signs * 10 ** rng.uniform(0, 9, COUNT)
    return [signs * any_size, rng.uniform(-8, 8, COUNT), small, near_zeros, wide]


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 3, 1000, limits.max, np.inf]
    sizes = np.array(sizes, dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def assert_same_specials(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=8 * np.finfo(found.dtype).eps)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(wanted[numbers]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ULPS)
def test_accuracy(name, dtype):
    x = np.concatenate(arguments(name, dtype)).astype(dtype)
    found = on_lanes(f"{name}(x)", dtype, x=x)
    assert ulps_off(found, getattr(mpmath, name), x).max() <= ULPS[name]


@pytest.mark.parametrize("dtype", DTYPES)
def test_accuracy_of_pow(dtype):
    rng, highest = np.random.default_rng(2), np.log(float(np.finfo(dtype).max)) - 1e-2
    x = np.append(np.exp(rng.uniform(-8, 8, 2 * COUNT)), rng.uniform(0.5, 2, COUNT)).astype(dtype)
    extreme = rng.uniform(-highest, highest, 2 * COUNT) / np.log(x[COUNT:].astype(float))
    y = np.append(rng.uniform(-10, 10, COUNT), extreme).astype(dtype)
    found = on_lanes("x^y", dtype, x=x, y=y)
    assert (ulps_off(found, mpmath.power, x, y) <= 2 + np.abs(y) / 32).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ULPS)
def test_special_values(name, dtype):
    x = special_values(dtype)
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(x.astype(float)).astype(dtype)
    assert_same_specials(on_lanes(f"{name}(x)", dtype, x=x), wanted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values_of_pow(dtype):
    x, y = np.array(list(itertools.product(special_values(dtype), repeat=2))).T
    with np.errstate(all="ignore"):
        wanted = np.power(x.astype(float), y.astype(float)).astype(dtype)
    assert_same_specials(on_lanes("x^y", dtype, x=x, y=y), wanted)


def test_powers_that_become_products():
    x = np.random.default_rng(3).uniform(0.1, 3, 50)
    for n in (-16, -2.5, -1, -0.5, 0.5, 1.5, 2, 3, 7, 15.5):
        np.testing.assert_allclose(on_lanes(f"x^{n}", "float64", x=x), x**n, rtol=2e-15)
