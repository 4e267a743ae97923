"""Random array models against JAX's derivatives of a fine Runge-Kutta solve."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sensemble
from sensemble_solvers.symbolic import shaped
from sensemble_solvers.symbolic.contraction import Indices
from sensemble_solvers.symbolic.derivatives import cotangents, tangents
from sensemble_solvers.symbolic.graph import evaluate, symbol
from sensemble_solvers.symbolic.numeric import NUMPY_OPERATIONS
from sensemble_solvers.symbolic.parser import parse_array
from tests.array_expressions import Generator

SHAPES = [(3,), (19,), (4, 5), (2, 17), (9, 2), (2, 3, 3), (40,)]
END, MEMBERS = 0.5, 19


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_values_and_derivatives_of_the_graph(seed):
    shape = SHAPES[seed % len(SHAPES)]
    made = Generator(seed, {"y": shape})
    text = made.expression(shape, 4)
    values = made.arrays | {"y": made.random.normal(size=shape)}
    known, names = {}, {}

    def leaf(array):
        known[node := symbol("common", len(known), np.size(array))] = np.ravel(array)
        return node

    def value_of(root, size):
        number, operation = (lambda x: x.number), lambda x, args: NUMPY_OPERATIONS[x.op](*args)
        return np.broadcast_to(evaluate([root], number, operation, known.copy())[0], size)

    leaves = {name: leaf(array) for name, array in values.items()}
    names = {name: shaped.shaped(leaves[name], array.shape) for name, array in values.items()}
    for name, matrix in made.matrices.items():
        rows, columns = map(Indices, np.indices(matrix.shape).reshape(2, -1))
        names[name] = shaped.Sparse(leaf(matrix.toarray()), matrix.shape, rows, columns)
    root = shaped.flat(parse_array(text, "f", names))
    wanted = made.evaluate(text, np, values).ravel()
    np.testing.assert_allclose(value_of(root, wanted.size), wanted, atol=1e-13)

    weight = made.random.normal(size=wanted.size)
    seeds = {name: made.random.normal(size=array.shape) for name, array in values.items()}
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda v: made.evaluate(text, jnp, v).ravel() @ weight))(values)
    pulled = cotangents([root], [leaf(weight)], list(leaves.values()))
    for name, own in zip(leaves, pulled, strict=True):
        np.testing.assert_allclose(
            value_of(own, values[name].size), np.ravel(gradient[name]), atol=1e-12
        )
    (pushed,) = tangents([root], {leaves[name]: leaf(seeds[name]) for name in seeds})
    slope = sum(np.vdot(gradient[name], seeds[name]) for name in seeds)
    assert value_of(pushed, wanted.size) @ weight == pytest.approx(slope, abs=1e-11)


def random_job(seed):
    """With its members' losses, their gradients, and the shared gradient."""
    shape = SHAPES[seed % len(SHAPES)]
    made = Generator(seed, {"y": shape, "z": (), "k": (), "v": (5,)})
    texts = [f"{made.expression(shape, 3)} - k*y*cos(t)", made.expression((), 2)]
    final, shared = f"sum(y**2) + {made.expression((), 2)}", list(made.arrays)[::2]
    own = {"y": shape, "k": (), "v": (5,)}
    columns = {name: made.random.uniform(-1, 1, (MEMBERS, *each)) for name, each in own.items()}

    def loss(member, common):
        def at(text, t, state):
            return made.evaluate(text, jnp, made.arrays | member | common | state | {"t": t})

        def slope(t, state, h, k):
            moved = jax.tree.map(lambda x, dx: x + h * dx, state, k)
            return {name: at(text, t + h, moved) for name, text in zip("yz", texts, strict=True)}

        def step(state, t, h=END / 100):
            k = [slope(t, state, 0, state)]
            for share in (0.5, 0.5, 1):
                k.append(slope(t, state, share * h, k[-1]))
            return jax.tree.map(
                lambda x, a, b, c, d: x + h / 6 * (a + 2 * (b + c) + d), state, *k
            ), 0

        first = {"y": member["y"], "z": jnp.float64(0.3)}
        return at(final, END, jax.lax.scan(step, first, END * jnp.arange(100) / 100)[0])

    with jax.enable_x64(True):
        each = jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1)), (0, None)))
        losses, (by_own, by_shared) = each(columns, {name: made.arrays[name] for name in shared})
    job = {
        "model": {
            "states": {"y": np.zeros(shape), "z": 0.3},
            "parameters": {"k": 0, "v": np.zeros(5)} | made.arrays,
            "constants": made.matrices,
            "equations": dict(zip("yz", texts, strict=True)),
        },
        "ensemble": {"values": columns},
        "time": {"end": END},
        "analysis": {"kind": "gradient", "loss": {"final": final}, "wrt": list(own)},
        "solver": {"rtol": 1e-9, "atol": 1e-10},
    }
    wanted = {"loss": losses, "gradient": np.hstack([by_own[n].reshape(MEMBERS, -1) for n in own])}
    if shared:
        job["analysis"]["shared"] = shared
        wanted["shared_gradient"] = np.hstack(
            [np.sum(np.array(by_shared[n]), 0).ravel() for n in shared]
        )
    return job, wanted


def check(job, wanted, mode, **solver):
    job = job | {"analysis": job["analysis"] | {"mode": mode}, "solver": job["solver"] | solver}
    result = sensemble.run(job)
    assert not result["status"].any()
    for name, want in wanted.items():
        np.testing.assert_allclose(result[name], want, 1e-6, 1e-6, err_msg=name)
    return job, result


def check_on_fused(seed, mode, method):
    job, result = check(*random_job(seed), mode, engine="fused", method=method)
    last = {name: column[-1:] for name, column in job["ensemble"]["values"].items()}
    alone = sensemble.run(job | {"ensemble": {"values": last}})
    for name in ("y", "loss", "gradient", "steps"):  # Its lanes held entries, and not members.
        np.testing.assert_array_equal(alone[name], result[name][-1:], name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "mode", "method"),
    [(1, "adjoint", "auto"), (2, "forward", "tsit5"), (3, "adjoint", "rodas5p")],
)
def test_on_fused(seed, mode, method, whole):
    check_on_fused(seed, mode, method)


@pytest.mark.slow
def test_on_diffrax(whole):
    check(*random_job(4), "adjoint", engine="diffrax")
