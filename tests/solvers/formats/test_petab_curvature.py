"""Residuals, Fisher information, Hessians and log-densities of PEtab, against closed forms."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sensemble
from sensemble_solvers.formats.petab.description import Parameter, Prior
from sensemble_solvers.formats.petab.priors import negative_log_prior, prior_curvature
from tests.solvers.formats.test_petab import FIRST, exact, simulated, written

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")
# The first starts exactly at rest, and the last never comes to rest.
POINTS = np.array([[np.log10(0.5), np.log(3), 0.3], [-0.6, 0.2, 0.5], [-30, 0, 1]])


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    path = written(tmp_path_factory.mktemp("problem"), FIRST)
    return sensemble.load_petab(path, priors=True, solver={"rtol": 1e-9})


def slopes(f, x, step=1e-4):
    return np.transpose([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(3)])


def curvature(f, x):
    return slopes(lambda x: slopes(f, x), x)


def means(x):
    y = simulated(10 ** x[0], np.exp(x[1]))
    return np.array([y[0], *np.log10(y[1:3]), y[3]])


def sigmas(x):
    return np.array([x[2] * means(x)[0], 0.2, x[2], x[2] * means(x)[3]])


@pytest.mark.slow
def test_the_objective_alone_and_residuals(problem):
    for priors in (False, True):
        wanted = [*(exact(x, priors) for x in POINTS[:2]), np.inf]
        assert_allclose(problem.objective(POINTS, gradient=False, priors=priors), wanted, 1e-7)
    wanted = ([7, *np.log10([5, 4]), 5] - means(x := POINTS[1])) / sigmas(x)
    assert_allclose(problem.residuals(x), wanted, 1e-6)


@pytest.mark.slow
def test_fisher_information(problem):
    """Of a location, it is 1/s². Of a scale, it is 2/s² for normal noise and 1/s² for Laplace."""
    x, found = POINTS[1], problem.fisher(POINTS, priors=False)
    of_mean, of_scale = (slopes(f, x) / sigmas(x)[:, None] for f in (means, sigmas))
    wanted = of_mean.T @ of_mean + of_scale.T * [1, 2, 2, 1] @ of_scale
    assert_allclose(found[1], wanted, 1e-6)
    assert np.isnan(found[2]).all()
    added = curvature(lambda x: exact(x, True) - exact(x), x)
    assert_allclose(problem.fisher(x) - found[1], added, atol=1e-6)


@pytest.mark.slow
def test_the_hessian_through_steady_states(problem):
    found = problem.hessian(POINTS)
    wanted = [curvature(lambda x: exact(x, True), x) for x in POINTS[:2]]
    assert_allclose(found[:2], wanted, 1e-5, 1e-5)
    assert np.isnan(found[2]).all()


@pytest.mark.slow
def test_the_log_density_is_one_of_x(problem):
    def wanted(x):
        return np.log(np.log(10) * 10 ** x[0]) - exact(x, True)

    f, x = problem.jax(), POINTS[1]
    assert_allclose(f(POINTS), [wanted(POINTS[0]), wanted(x), -np.inf], 1e-5)
    assert_allclose(jax.vmap(jax.grad(f))(POINTS)[1:], [slopes(wanted, x), np.zeros(3)], 1e-5)
    assert_allclose(jax.jit(jax.hessian(f))(x), curvature(wanted, x), 1e-4)


@pytest.mark.slow
def test_the_bridges_give_a_problems_loss(problem):
    job, x = {"petab": problem._job.petab, "solver": {"rtol": 1e-9}}, POINTS[1]
    with jax.enable_x64(True):
        f = sensemble.jax.function(job)
        assert_allclose(f(x), exact(x), 1e-7)
        assert_allclose(jax.hessian(f)(x), curvature(exact, x), 1e-5)
    torch = pytest.importorskip("torch")
    found = torch.func.hessian(sensemble.torch.function(job))(torch.tensor(x))
    assert_allclose(found, curvature(exact, x), 1e-5)


@pytest.mark.parametrize("scale", ["lin", "log10"])
def test_the_curvature_of_each_prior(scale):
    names = ["normal", "logNormal", "parameterScaleNormal", "logLaplace", "cauchy", "gamma"]
    priors = dict.fromkeys(names, (2.5, 0.7)) | {"log-uniform": (0.1, 9)}
    priors |= dict.fromkeys(["chisquare", "exponential", "rayleigh"], (3.0,))
    for name, numbers in priors.items():
        parameter = Parameter(1, True, scale, (0.1, 9), Prior("p", name, numbers))
        values = negative_log_prior(parameter, 0.6 + np.array([-1e-4, 0, 1e-4]))[0]
        found = prior_curvature(parameter, np.array([0.6]))
        assert_allclose(found, np.diff(values, 2) * 1e8, 1e-5, 1e-6, err_msg=name)
