"""Shared values through both bridges, against SciPy and closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import sensemble
from sensemble import JobError, Model
from tests.jobs import TIGHT, one_state

TIMES = [0.4, 1.0]
STARTS = np.array([[1.0, 0], [0, 0], [-0.5, 2]])
BLOW_UP = {"model": one_state("k*y^2", k=1), "time": {"end": 1}}
"""y = y0/(1 - k y0 t)."""


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def assert_scipys_gradient(found, arrays):
    """Of sum(sin(y)), by a complex step in one direction for each array of a softplus network."""

    def loss(a, b, c, d, starts):
        def rates(t, y):
            return (np.log(1 + np.exp(y.reshape(-1, 2) @ a.T + b)) @ c.T + d).ravel()

        solved = solve_ivp(rates, (0, 1), starts.ravel(), "DOP853", TIMES, rtol=1e-12, atol=1e-12)
        return np.sin(solved.y).sum()

    for at, gradient in enumerate(found):
        moved = [np.array(x, complex) for x in arrays]
        direction = np.random.default_rng(at).normal(size=moved[at].shape)
        moved[at] += 1e-20j * direction
        assert np.vdot(gradient, direction) == pytest.approx(loss(*moved).imag * 1e20, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "engine"), [(3, "fused"), (200, "fused"), (200, "diffrax")])
def test_an_equinox_network(x64, width, engine):
    first, later = (
        eqx.nn.MLP(2, 2, width, 1, jax.nn.softplus, key=jax.random.key(n)) for n in (0, 1)
    )
    model = Model.from_jax(lambda t, y, p: p(y), np.zeros(2), first)
    solver = TIGHT | {"engine": engine, "method": "tsit5"}
    job = {"model": model, "time": {"save": TIMES}, "solver": solver}
    f = sensemble.jax.function(job, shared=model.parameters)

    @eqx.filter_jit
    @eqx.filter_grad
    def gradient(both):
        return jnp.sin(jax.vmap(lambda start: f(start, both[0]))(both[1])).sum()

    for both in ((later, STARTS), (first, STARTS)):
        found, arrays = gradient(both), eqx.filter(both, eqx.is_array)
        assert jax.tree.structure(found) == jax.tree.structure(arrays)
        assert_scipys_gradient(*map(jax.tree.leaves, (found, arrays)))


@pytest.mark.slow
@pytest.mark.parametrize(("width", "is_remote"), [(3, False), (200, False), (200, True)])
def test_a_pytorch_network(width, is_remote, request):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(2, width), torch.nn.Softplus(), torch.nn.Linear(width, 2)
    module = torch.nn.Sequential(*layers).double()
    model = Model.from_torch(module, [0, 0])
    job = {"model": model, "time": {"save": TIMES}, "solver": TIGHT | {"method": "tsit5"}}
    client = request.getfixturevalue("server").client if is_remote else None
    f = sensemble.torch.function(job, ["y"], shared=sorted(model.parameters), client=client)
    for given in (module, module.parameters(), dict(module.named_parameters())):
        leaves = [*module.parameters(), starts := torch.tensor(STARTS, requires_grad=True)]
        found = torch.autograd.grad(f(starts, given).sin().sum(), leaves)
        assert_scipys_gradient(*([x.detach().numpy() for x in each] for each in (found, leaves)))
        module[0].weight.data -= 0.1 * found[0]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["fused", "diffrax", "server"])
def test_a_failed_member_spoils_the_sum_unless_it_is_masked_out(x64, place, request):
    client = request.getfixturevalue("server").client if place == "server" else None
    job = BLOW_UP | {"solver": {"engine": "auto" if client else place, "method": "tsit5"}}
    f = sensemble.jax.function(job, ["y"], shared=["k"], client=client)
    starts = np.array([[1.0], [9], [0.5]])
    slope = jax.jit(jax.grad(lambda k, mask: jnp.where(mask, f(starts, {"k": k}).ravel(), 0).sum()))
    assert slope(0.5, np.array([1, 0, 1])) == pytest.approx(4 + 4 / 9, 1e-4)
    assert np.isnan(slope(0.5, np.ones(3, int)))


@pytest.mark.slow
def test_the_same_in_pytorch():
    torch = pytest.importorskip("torch")
    f = sensemble.torch.function(BLOW_UP, shared="k", status=True)
    k, starts = torch.tensor(0.5, requires_grad=True), torch.tensor([[1.0], [9], [0.5]])
    y, status = f(starts, {"k": k})
    (masked,) = torch.autograd.grad(y[status < 2].sum(), k, retain_graph=True)
    assert masked.item() == pytest.approx(4 + 4 / 9, 1e-3)
    assert torch.autograd.grad(y.nansum() + y[1].sum(), k)[0].isnan()


@pytest.mark.slow
def test_each_of_a_batch_of_ensembles_has_its_own_sum(x64):
    f = sensemble.jax.function(BLOW_UP | {"solver": TIGHT}, ["y"], shared=["k"])
    starts, rates = np.linspace(0.1, 1, 6).reshape(2, 3, 1), np.array([0.2, 0.5])
    slope = jax.grad(lambda k, y: f(y, {"k": k}).sum())
    for k, axis in ((rates, 0), (0.3, None)):
        wanted = ((starts / (1 - np.reshape(k, (-1, 1, 1)) * starts)) ** 2).sum((1, 2))
        np.testing.assert_allclose(jax.vmap(slope, (axis, 0))(k, starts), wanted, 1e-7)
    with pytest.raises(sensemble.SensembleError, match="with shared="):
        jax.grad(slope)(0.3, starts[0])


@pytest.mark.slow
def test_a_program_for_an_accelerator_calls_nothing_on_the_host():
    model = Model.from_jax(lambda t, y, p: jnp.tanh(p @ y), np.zeros(30), np.eye(30))
    job = {"model": model, "time": {"end": 1}, "solver": {"method": "tsit5"}}
    f = sensemble.jax.function(job, shared=["p"])
    slope = jax.jit(jax.grad(lambda weights: f(jnp.ones((4, 30)), weights).sum()))
    text = jax.export.export(slope, platforms=["cuda"])(jnp.eye(30)).mlir_module()
    assert "stablehlo.while" in text
    assert "callback" not in text


@pytest.mark.parametrize(
    ("shared", "values", "words"),
    [
        (["k"], None, "shared_values: it is missing"),
        (None, {"k": 1}, "shared: it is missing"),
        (["k"], {"c": 1}, "no value for 'k'"),
        (["k"], {"k": 1, "c": 1}, "'c' is not shared"),
        (["k"], {"k": [1, 2]}, r"shared_values.k: its shape is \[2\]"),
        (["y"], {"y": 1}, "'y' is a state"),
    ],
)
def test_refusals(shared, values, words):
    job = BLOW_UP | {"model": one_state("k*y + c", k=1, c=0)}
    with pytest.raises(JobError, match=words):
        sensemble.jax.function(job, ["c"], shared=shared)([1.0], values)
