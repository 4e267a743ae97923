"""Second derivatives and losses in both bridges, against y = y0 exp(-k t)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sensemble
from tests.bridges.test_jax import TABLE, exact, inside
from tests.jobs import decay, one_state

pytestmark = pytest.mark.slow
modes = pytest.mark.parametrize("mode", ["forward", "adjoint"])
SEEN = np.array([[1, 0.5], [2, 0.1], [0.7, 0.9]])
FIT = {"kind": "gradient", "loss": {"sum": "(y - seen)^2"}, "data": {"seen": SEEN}}
BLOW_UP = {"model": one_state("k*y^2", k=1), "time": {"end": 1}, "solver": {"rtol": 1e-8}}


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def misfit(table):
    return ((exact(table)[..., 0] - SEEN) ** 2).sum(-1)


@modes
def test_every_order_of_the_modes_in_jax(mode):
    f = sensemble.jax.function(decay(analysis={"mode": mode}), ["k", "y"], status=True)
    g = inside(lambda table: f(table)[0])
    wanted = jax.jit(jax.vmap(jax.hessian(inside(exact))))(TABLE)
    for outer in (jax.jacfwd, jax.jacrev):
        for inner in (jax.jacfwd, jax.jacrev):
            assert_allclose(jax.jit(jax.vmap(outer(inner(g))))(TABLE), wanted, 1e-6, 1e-8)
    assert_allclose(jax.jvp(jax.grad(g), (TABLE[0],), (np.eye(2)[0],))[1], wanted[0, 0], 1e-6)
    with pytest.raises(sensemble.SensembleError, match="Third derivatives"):
        jax.jit(jax.jacfwd(jax.hessian(g)))(TABLE[0])


def test_a_loss_with_data_by_member():
    job = decay(analysis=FIT)
    assert sensemble.jax.function(job, ["k", "y"])(TABLE).shape == (3, 2, 1)
    f = sensemble.jax.function(job, ["k", "y"], loss=True)
    assert_allclose(f(TABLE), misfit(TABLE), 1e-7)
    found, wanted = (jax.jit(jax.hessian(inside(each)))(TABLE) for each in (f, misfit))
    assert_allclose(found, wanted, 1e-6, 1e-8)
    with pytest.raises(sensemble.JobError, match="leave out loss=True"):
        sensemble.jax.function(decay(), loss=True)
    with pytest.raises(sensemble.JobError, match="a loss by shared values"):
        sensemble.jax.function(job, ["y"], shared="k", loss=True)


def test_a_failed_member_that_is_masked_out_has_no_curvature():
    f = sensemble.jax.function(BLOW_UP, status=True)

    def loss(k):
        y, status = f(k)
        return jnp.where(status < 2, y[:, 0, 0], 0).sum()

    found = jax.jit(jax.hessian(loss))(np.array([[0.5], [3]]))
    assert_allclose(found[:, 0, :, 0], [[16, 0], [0, 0]], 1e-6)


def test_many_float32_directions_on_a_server(server):
    f = sensemble.jax.function(decay(solver={}), ["k", "y"], client=server.client)
    table = np.tile(TABLE, (400, 1)).astype(np.float32)
    found, wanted = (jax.jvp(jax.grad(inside(g)), (table,), (table,))[1] for g in (f, exact))
    assert found.dtype == np.float32
    assert_allclose(found, wanted, 1e-2, 1e-2)


def test_numpyros_laplace_approximation():
    """y is linear in its start, so the posterior is normal."""
    numpyro = pytest.importorskip("numpyro")
    from numpyro.distributions import Normal
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    f = sensemble.jax.function(decay(), ["k", "y"])

    def model():
        y = f(jnp.stack([0.5, numpyro.sample("start", Normal())]))
        numpyro.sample("seen", Normal(y[:, 0], 0.1), obs=SEEN[0])

    guide = autoguide.AutoLaplaceApproximation(model)
    search = SVI(model, guide, numpyro.optim.Adam(0.1), Trace_ELBO())
    start = search.get_params(search.init(jax.random.key(0)))
    variance = jax.jit(lambda at: guide.get_posterior(at).variance)(start)
    assert_allclose(variance, 1 / (1 + 100 * np.exp([-1, -2]).sum()), 1e-6)


@modes
def test_pytorchs_checks(torch, mode):
    f = sensemble.torch.function(decay(analysis={"mode": mode}), ["k", "y"])
    table = torch.tensor(TABLE[:2], requires_grad=True)
    assert torch.autograd.gradcheck(f, table, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, table, check_fwd_over_rev=True)


@modes
def test_torch_func(torch, mode):
    f, func = sensemble.torch.function(decay(analysis={"mode": mode}), ["k", "y"]), torch.func
    table, wanted = torch.tensor(TABLE), jax.jit(jax.vmap(jax.hessian(inside(exact))))(TABLE)

    def g(row):
        return f(row**2).sin().sum()

    assert_allclose(func.vmap(f, 1)(table.T), exact(TABLE), 1e-7)
    for twice in (func.hessian(g), func.jacrev(func.jacrev(g)), func.jacrev(func.jacfwd(g))):
        assert_allclose(func.vmap(twice)(table), wanted, 1e-6, 1e-8)
    product = torch.autograd.functional.hvp(g, table[0], table[1])[1]
    assert_allclose(product, wanted[0] @ TABLE[1], 1e-6)
    by_direction = func.jacfwd(lambda v: func.jvp(func.grad(g), (table[0],), (v,))[1])(table[1])
    assert_allclose(by_direction, wanted[0], 1e-6)
    with pytest.raises(sensemble.SensembleError, match="over forward mode"):
        func.jacfwd(func.jacfwd(g))(table[0])
    for third in (func.jacfwd, func.jacrev):
        with pytest.raises(sensemble.SensembleError, match="Third derivatives"):
            third(func.jacrev(func.grad(g)))(table[0])


def test_a_loss_and_shared_values_in_pytorch(torch):
    f = sensemble.torch.function(decay(analysis=FIT), ["k", "y"], loss=True)
    found = torch.func.hessian(lambda table: f(table**2).sin().sum())(torch.tensor(TABLE))
    assert_allclose(found, jax.jit(jax.hessian(inside(misfit)))(TABLE), 1e-6, 1e-8)
    f, rates = (
        sensemble.torch.function(BLOW_UP, ["y"], shared="k"),
        torch.tensor([0.2, 0.5]).double(),
    )
    slope = torch.func.grad(lambda k: f(torch.ones(1), {"k": k}).sum())
    assert_allclose(torch.func.vmap(slope)(rates), (1 - rates) ** -2, 1e-6)
    with pytest.raises(sensemble.SensembleError, match="with shared="):
        torch.func.grad(slope)(rates[0])
