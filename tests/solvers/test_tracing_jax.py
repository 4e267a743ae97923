"""`Model.from_jax`, against JAX's own values and derivatives."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sensemble
from sensemble import JobError, Model
from sensemble_solvers.analyses import lower
from tests.traced import rates_of

POINT = np.array([0.0, -0.7, 1.3, 0.0, 6.0, 1.0])
ACTIVATIONS = "relu relu6 leaky_relu elu selu celu gelu silu sigmoid softplus log_sigmoid mish tanh"
ACTIVATIONS += " hard_tanh soft_sign softmax log_softmax standardize"
KINKS = {name: getattr(jax.nn, name) for name in ACTIVATIONS.split()}
KINKS |= {"abs": jnp.abs, "maximum": lambda x: jnp.maximum(x, 0), "clip": lambda x: x.clip(0, 1)}
KINKS |= {"exact gelu": lambda x: jax.nn.gelu(x, False), "sum": lambda x: jnp.logaddexp(x, x[3])}


def assert_as_jax(function, states, parameters=()):
    model = Model.from_jax(function, states, parameters)

    def flat(*trees):
        return jnp.concatenate([x.ravel() for x in jax.tree.leaves(function(0.3, *trees))])

    with jax.enable_x64(True):
        wanted = eqx.filter_jit(flat)(states, parameters)
        slopes = eqx.filter_jit(eqx.filter_grad(lambda x: flat(*x).sum()))((states, parameters))
    rates, gradient = rates_of(model, 0.3)
    np.testing.assert_allclose(rates, wanted, 1e-12, 1e-13)
    slopes = np.concatenate([np.ravel(x) for x in jax.tree.leaves(slopes)])
    np.testing.assert_allclose(np.concatenate([*gradient.values()]), slopes, 1e-6, 1e-12)
    return model


@pytest.mark.slow
def test_activations_have_jaxs_slopes_at_their_kinks_and_earn_no_warning():
    states = {"y": np.tile(POINT, (len(KINKS), 5))}

    def rates(t, y, p):
        rows = [f(row) for f, row in zip(KINKS.values(), y["y"], strict=True)]
        return jnp.stack(rows) * jnp.arange(1, 31)

    job = {"model": assert_as_jax(rates, states), "time": {"end": 1}}
    task = lower(
        sensemble.Job.model_validate(job | {"analysis": {"kind": "jacobian", "wrt": [*states]}})
    )
    assert task.problem.has_arrays
    assert not task.equations.warnings


@pytest.mark.slow
def test_array_operations():
    def rates(t, y, p):
        a, (b, s) = y["a"], y["rest"]
        da = jnp.roll(a, 1, 0) + jnp.pad(a, 1)[2:, :-2] + jnp.pad(a, 1, "edge")[:-2, 2:] + a[::-1]
        da = da.at[1:-1, 1:].set(s).at[jnp.array([0, 2, 0])].add(a[:3] ** 2).at[::2, 0].set(t)
        da += jnp.einsum("ij,kj,k->ij", a, a, b) + jax.vmap(jnp.outer)(a, a).sum(1) + a.T.mean(1)
        db = (
            a[jnp.array([3, 0, 1, 1]), 1]
            + jnp.cumsum(b)
            + jnp.stack([*a.T]).max(0)
            + jnp.tile(s, 4)
        )
        db += jnp.concatenate(jnp.split(b, 2)[::-1]) + jax.checkpoint(jnp.sin)(a @ p) + jnp.prod(b)
        jax.debug.callback(lambda _: None, s)
        return {"a": da, "rest": (db, jax.lax.cond(s > 1, jnp.log, jnp.exp, s) + jnp.var(a))}

    a, b, p = map(np.random.default_rng(0).normal, [0] * 3, [1] * 3, [(4, 3), 4, 3])
    model = assert_as_jax(rates, {"a": a, "rest": (b, np.array(1.5))}, p)
    assert [*model.states, *model.parameters] == ["a", "rest_0", "rest_1", "p"]


@pytest.mark.slow
def test_an_equinox_module_as_it_is():
    mlp = eqx.nn.MLP(3, 3, 5, 1, jax.nn.gelu, key=jax.random.key(0))
    network = eqx.nn.Sequential([eqx.nn.LayerNorm(3), mlp])
    model = assert_as_jax(lambda t, y, p: p(y), POINT[:3], network)
    assert list(model.parameters)[1:3] == ["layers_0_bias", "layers_1_layers_0_weight"]


@pytest.mark.slow
def test_flax_modules_as_they_are():
    linen, nnx = (pytest.importorskip(f"flax.{name}") for name in ("linen", "nnx"))
    network = linen.Sequential([linen.Dense(5), linen.LayerNorm(), linen.silu, linen.Dense(3)])
    weights = network.init(jax.random.key(0), POINT[:3])
    model = assert_as_jax(lambda t, y, p: network.apply(p, y), POINT[:3], weights)
    assert "params_layers_0_kernel" in model.parameters
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(nnx.Linear(3, 5, rngs=rngs), nnx.elu, nnx.Linear(5, 3, rngs=rngs))
    assert "layers_0_kernel" in assert_as_jax(lambda t, y, p: p(y), POINT[:3], network).parameters


def test_whole_numbers_divide_as_in_jax():
    model = Model.from_jax(lambda t, y, p: y + 1e-6 * (t.astype(int) // 2), np.ones(3))
    np.testing.assert_allclose(rates_of(model, 7.5)[0], 1 + 3e-6, 1e-14)


def test_a_dict_keeps_its_order_and_the_text_reads_as_written():
    def rates(t, y, p):
        return {"v": -p["k"] * y["x"], "x": y["v"]}

    model = Model.from_jax(rates, {"x": 1, "v": 0}, {"k": 2})
    assert list(model.equations.items()) == [("x", "v"), ("v", "-k*x")]
    model = Model.from_jax(lambda t, y, p: p @ y * y[1], np.ones(2), np.eye(2))
    assert model.equations == {"y": "p @ y*y[1]"}


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda t, y, p: jnp.sort(y), "uses JAX's sort"),
        (lambda t, y, p: y if t > 1 else -y, "jnp.where in place of if"),
        (lambda t, y, p: y * y[t.astype(int)], "at places that vary"),
        (lambda t, y, p: y * (y.astype(int) & 1), "bits of whole numbers"),
        (lambda t, y, p: y[1:], "returns 2 values"),
        (lambda t, y, p: y * jax.lax.stop_gradient(y), "remove stop_gradient"),
    ],
)
def test_refusals(function, words):
    with pytest.raises(JobError, match=words):
        Model.from_jax(function, np.ones(3))
