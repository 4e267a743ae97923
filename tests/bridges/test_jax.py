"""`sensemble.jax.function`, against y = y0 exp(-k t)."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sensemble
from tests.jobs import DECAY, decay, one_state

TIMES = np.array([1.0, 2.0])
TABLE = np.array([[0.5, 2], [1, 3], [0.2, 1]])


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def exact(table):
    return (table[..., 1:] * jnp.exp(-table[..., :1] * TIMES))[..., None]


def inside(f):
    return lambda table: jnp.sin(f(table**2)).sum()


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": lambda f: jax.grad(inside(f)),
    "jit of grad": lambda f: jax.jit(jax.grad(inside(f))),
    "grad of jit": lambda f: jax.grad(jax.jit(inside(f))),
    "jvp": lambda f: lambda p: jax.jvp(f, (p,), (p,))[1],
    "jacfwd": jax.jacfwd,
    "jacrev": jax.jacrev,
    "vmap": lambda f: lambda p: jax.vmap(f, 2, 1)(jnp.stack([p, 2 * p], 2)),
    "vmap of grad": lambda f: jax.vmap(jax.grad(inside(f))),
    "grad of vmap": lambda f: jax.grad(inside(jax.vmap(f))),
    "vmap of jacrev": lambda f: jax.vmap(jax.jacrev(f)),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(inside(f))),
    "scan": lambda f: jax.grad(
        lambda p: jax.lax.scan(lambda c, x: (c + f(x), 0), f(p[0]), p)[0].sum()
    ),
}


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.slow
def test_transformations(x64, name, mode):
    f = sensemble.jax.function(decay(analysis={"mode": mode}), ["k", "y"])
    found, wanted = (TRANSFORMS[name](each)(jnp.asarray(TABLE)) for each in (f, exact))
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, wanted, 1e-7, 1e-9)


@pytest.mark.slow
def test_the_callers_precision_and_settings():
    f = sensemble.jax.function(decay(solver={}), ["k", "y"])
    assert f(TABLE).dtype == f([[1, 2]]).dtype == jnp.zeros(1).dtype == np.float32
    np.testing.assert_allclose(jax.grad(inside(f))(TABLE), jax.grad(inside(exact))(TABLE), 2e-3)
    with pytest.raises(sensemble.JobError, match="float32 cannot reach"):
        sensemble.jax.function(decay(), ["k", "y"])(TABLE)
    for engine in ("fused", "diffrax"):
        solver = {"dtype": "float64", "rtol": 1e-10, "engine": engine, "method": "tsit5"}
        y = sensemble.jax.function(decay(solver=solver), ["k", "y"])(TABLE)
        assert y.dtype == np.float32
        np.testing.assert_allclose(y, exact(TABLE), rtol=3e-7)


@pytest.mark.parametrize(
    ("engine", "mode", "copies"),
    [
        ("fused", "forward", 1),
        ("fused", "adjoint", 1),
        ("fused", "auto", 5000),
        ("diffrax", "auto", 70),
    ],
)
@pytest.mark.slow
def test_stiff_members_and_failed_ones_that_are_masked_out(x64, engine, mode, copies):
    job = decay(model=one_state("-k*(y - a) + b*y^2", 0, k=1, a=1, b=0), analysis={"mode": mode})
    job["solver"] = {"engine": engine, "rtol": 1e-8}
    f = sensemble.jax.function(job, status=True)

    def loss(table):
        y, status = f(table)
        return jnp.where(status[:, None] < 2, y[..., 0], 0).sum(), status

    table = np.tile([[1, 2, 0], [1e9, 3, 0], [1, 9, 9], [np.nan, 1, 0]], (copies, 1))
    gradient, status = jax.grad(loss, has_aux=True)(table)
    assert (status >= 2).tolist() == [False, False, True, True] * copies
    wanted = [[2 * TIMES @ np.exp(-TIMES), 2 - np.exp(-TIMES).sum()], [0, 2], [0, 0], [0, 0]]
    np.testing.assert_allclose(gradient[:, :2], np.tile(wanted, (copies, 1)), 1e-6, 1e-9)


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_own_times_under_vmap_with_padding_and_a_stop(x64, mode):
    model = DECAY | {"events": [{"when": "y < 0.1", "stop": True}]}
    job = decay(model=model, time={"save": [[1, 9], [2]]}, analysis={"mode": mode})
    f, k = sensemble.jax.function(job), np.array([[[0.5], [0.1]], [[1], [0.3]]])
    gradient = jax.vmap(jax.grad(lambda k: jnp.nansum(f(k) ** 2)))(k)
    np.testing.assert_allclose(gradient[..., 0], -8 * TIMES * np.exp(-2 * k[..., 0] * TIMES), 1e-6)
    with pytest.raises(sensemble.JobError, match=r"Give \[2, 1\]"):
        f(np.ones((3, 1)))


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_a_gradient_that_is_not_finite_shows_in_the_status(mode):
    job = decay(model=one_state("-sqrt(k)*y", k=1), analysis={"mode": mode}, solver={})
    f = sensemble.jax.function(job, status=True)
    gradient, status = jax.grad(lambda k: (f(k)[0].sum(), f(k)[1]), has_aux=True)(jnp.eye(2, 1))
    assert (np.isfinite(gradient[:, 0]).tolist(), status.tolist()) == ([True, False], [0, 4])


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_under_shard_map(x64, mode):
    f, rows = sensemble.jax.function(decay(analysis={"mode": mode}), ["k", "y"]), jax.P("i")
    mesh = jax.sharding.Mesh(jax.devices()[:1], "i")
    found = jax.jit(jax.shard_map(jax.grad(inside(f)), mesh=mesh, in_specs=rows, out_specs=rows))(
        TABLE
    )
    np.testing.assert_allclose(found, jax.grad(inside(exact))(TABLE), 1e-7)


def test_refusals():
    with pytest.raises(sensemble.JobError, match="Did you mean 'k'"):
        sensemble.jax.function(decay(), ["kk"])
    f = sensemble.jax.function(decay(solver={}), ["k", "y"])
    with pytest.raises(sensemble.JobError, match=r"\[3, 1\]. Give \[members, 2\].* k, y"):
        f(TABLE[:, :1])
    with pytest.raises(sensemble.JobError, match=r"asks for a gpu, but JAX runs this .* on a cpu"):
        sensemble.jax.function(decay(solver={"device": "gpu"}))(
            jax.device_put(TABLE[:, :1], jax.devices("cpu")[0])
        )


def for_cuda(function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "mode"),
    [("auto", None), ("auto", "forward"), ("auto", "adjoint"), ("dopri8", "adjoint")],
)
def test_every_kind_of_kernel_lowers_for_cuda_with_no_call_to_the_host(method, mode):
    model = DECAY | {
        "doses": [{"state": "y", "amount": 1, "at": "k", "duration": 0.1}],
        "events": [{"when": "y < u", "set": {"y": 2}}],
        "inputs": {"u": {"times": [0, 1], "values": [0, 1]}},
    }
    solver = {"engine": "diffrax", "method": method}
    job = decay(model=model, analysis={"mode": mode or "auto"}, solver=solver)
    f = sensemble.jax.function(job)
    text = for_cuda(jax.grad(inside(f)) if mode else f, jnp.ones((300, 1)))
    assert "stablehlo.while" in text
    assert not re.search("callback|python|infeed|outfeed|stablehlo.(send|recv)|lapack", text)
    assert bool(re.search(r"custom_call @cu\w*getrf", text)) == (method == "auto")


def test_an_engine_in_another_process_is_refused_on_a_gpu():
    f = sensemble.jax.function(decay(solver={"engine": "diffeqgpu"}))
    with pytest.raises(sensemble.JobError, match="diffeqgpu cannot reach"):
        for_cuda(f, jnp.ones((2, 1)))


@pytest.mark.slow
def test_the_device_code_of_the_adjoint(x64):
    job = decay(analysis={"mode": "adjoint"})
    job["solver"] = job["solver"] | {"engine": "diffrax", "method": "tsit5"}
    f = sensemble.jax.function(job, ["k", "y"])
    np.testing.assert_allclose(jax.grad(inside(f))(TABLE), jax.grad(inside(exact))(TABLE), 1e-6)


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_on_a_server(x64, server, mode):
    job, before = decay(analysis={"mode": mode}), len(server.client.jobs())
    accepted = len(server.events("job accepted"))
    f = sensemble.jax.function(job, ["k", "y"], client=server.client)
    found = jax.jit(jax.grad(inside(f)))(TABLE)
    np.testing.assert_allclose(found, jax.grad(inside(exact))(TABLE), 1e-7)
    assert len(server.events("job accepted")) - accepted <= {"forward": 1, "adjoint": 2}[mode]
    assert len(server.client.jobs()) == before
