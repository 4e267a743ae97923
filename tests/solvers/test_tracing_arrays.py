"""`Model.from_function` with arrays, against the function itself and SciPy."""

import math

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from scipy.integrate import solve_ivp

import sensemble
from sensemble import JobError, Model
from tests.jobs import TIGHT
from tests.traced import rates_of


def line(n):
    x = np.linspace(0, 1, n)
    laplacian = scipy.sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (n, n))

    def rates(t, u, p):
        du = np.zeros_like(u)
        du[1:-1] = p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
        du[0], du[-1] = math.sin(t) - u[0], max(u[-2], 0.1)
        du[::2] += np.exp(-p["k"] * x)[::2]
        du += laplacian @ u + laplacian * u + u @ laplacian + scipy.sparse.eye_array(n).dot(u)
        du += p[1] * laplacian / 4 @ np.r_[t, u[1:]] + x.dot(u)
        flux = np.concatenate([[0], np.diff(u), [u[0] * t]])
        du -= np.diff(flux) + np.roll(u, 1) * np.sum(u * x) / n + np.gradient(u, 0.5) + u[::-1]
        du[u > 0.7] = 0
        return du + np.clip(u, 0.2, 0.5) / np.linalg.norm(u) + u[np.arange(n) ** 2 % n] - u.max()

    return rates, {"u": np.cos(x)}, {"k": 0.3, "other": 2}


def two_fields(n):
    def rates(t, y, p):
        u, v = y[: n * n].reshape(n, n), y["v"]
        dy = np.empty(2 * n * n + 1)
        du, dv = (part.reshape(n, n) for part in np.split(dy[:-1], 2))
        padded = np.pad(u, 1, "edge") + np.pad(v, 1, constant_values=t)
        du[:] = padded[2:, 1:-1] + np.roll(u, -1, axis=1) - u.T * v.mean(axis=0) + p.W @ v
        dv[...] = np.where(u > v, scipy.special.expit(u), np.outer(u[0], v[:, 1]))
        dv.T[1:-1, 2:] *= y[-1]
        np.fill_diagonal(du, 2)
        dy[-1] = np.dot(u[:, 0], p["S"] @ v[1]) + np.std(u) + np.array([u, v]).sum(0)[1, 2]
        return dy

    u, v, w = np.random.default_rng(0).uniform(size=(3, n, n))
    return rates, {"u": u, "v": v, "s": 1.0}, {"W": w, "S": scipy.sparse.eye_array(n, k=1)}


class Values(np.ndarray):
    def __getitem__(self, key):
        return self.given[key] if isinstance(key, str) else np.asarray(self)[key]

    def __getattr__(self, name):
        if name == "given" or name not in self.given:
            raise AttributeError(name)
        return self.given[name]


def called(function, t, *given):
    arrays = []
    for values in given:
        dense = [np.ravel(x) for x in values.values() if not scipy.sparse.issparse(x)]
        flat = np.concatenate(dense)
        arrays.append(flat.view(Values) if len(values) > 1 else flat)
        if len(values) > 1:
            arrays[-1].given = values
    return function(t, *arrays)


@pytest.mark.parametrize("case", [line, two_fields])
def test_the_text_does_not_grow_with_the_arrays_and_has_the_functions_value(case):
    def length(model):
        return sum(map(len, (model.equations | model.definitions).values()))

    function, states, parameters = case(40)
    model = Model.from_function(function, states, parameters)
    assert length(Model.from_function(*case(200))) < 1.2 * length(model) < 2000
    wanted = called(function, 0.3, states, parameters)
    np.testing.assert_allclose(rates_of(model, 0.3)[0], wanted, 1e-12, 1e-12)


def test_what_has_no_array_operation_goes_entry_by_entry():
    def rates(t, y, p):
        first = np.cumsum(y) + np.cross(y, [1, 2, t]) + np.einsum("i,i", y, y) + np.prod(y)
        return first + np.interp(y, [0, 1, 4], [1, 0, 2]) + [np.sin(each) for each in y]

    y = np.array([0.5, 2, 3])
    found = rates_of(Model.from_function(rates, {"y": y}), 0.3)[0]
    np.testing.assert_allclose(found, rates(0.3, y, ()), 1e-12)


def test_an_empty_sparse_matrix_and_a_sparse_vector():
    empty, vector = scipy.sparse.csr_array((3, 3)), scipy.sparse.coo_array(np.array([1, 0, 2]))
    model = Model.from_function(lambda t, y, p: empty @ y + vector @ y, {"y": [1, 2, 3]})
    assert rates_of(model, 0)[0].tolist() == [7, 7, 7]


def test_a_list_of_states_takes_a_sparse_matrix_too():
    shift = scipy.sparse.eye_array(3, k=1)
    model = Model.from_function(lambda t, y, p: p[0] * shift @ y, [1, 2, 3], [10])
    assert list(model.equations) == ["y0", "y1", "y2"]
    assert rates_of(model, 0)[0].tolist() == [20, 30, 0]


@pytest.mark.slow
def test_a_field_as_scipy_solves_it():
    x = np.linspace(0, 1, 700)
    laplacian = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(700, 700))

    def rates(t, u, p):
        du = p[0] * (laplacian @ u)
        du[1:-1] += (x * u * (1 - u))[1:-1]
        return du

    model = Model.from_function(rates, {"u": np.sin(9 * x) ** 2}, {"D": 2.0})
    result = sensemble.run({"model": model, "time": {"end": 1}, "solver": TIGHT})
    wanted = solve_ivp(rates, (0, 1), np.sin(9 * x) ** 2, args=([2],), rtol=1e-11, atol=1e-12)
    np.testing.assert_allclose(result["y"].ravel(), wanted.y[:, -1], 1e-7, 1e-9)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda t, y, p: y + y[1:], r"shapes \(3,\) and \(2,\) do not match.* line \d+"),
        (lambda t, y, p: np.ones((3, 2)) @ y, r"\(3, 2\) and \(3,\) have no matrix product"),
        (lambda t, y, p: y[1:], "returns 2 values"),
        (lambda t, y, p: y[y > 0], "np.where"),
        (lambda t, y, p: y if y[0] > 0 else -y, "np.where"),
        (lambda t, y, p: np.fft.fft(y).real, "uses numpy.fft.fft"),
        (lambda t, y, p: np.append(0, np.diff(y > 0)), "diff of comparisons"),
        (lambda t, y, p: np.outer(y, y).T.ravel("K")[:3], "order 'K'"),
        (lambda t, y, p: 1j * scipy.sparse.eye_array(3) @ y, "complex128"),
        (lambda t, y, p: y + isinstance(t, float), "trial point"),
    ],
)
def test_refusals(function, words):
    with pytest.raises(JobError, match=words):
        Model.from_function(function, {"y": [1, 2, 3]})
