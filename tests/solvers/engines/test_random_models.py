"""Seeded random models against SciPy, whose derivatives come from complex steps."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import sensemble
from tests.conformance import engine_params
from tests.jobs import TIGHT

# Each is bounded and analytic for real arguments, and reads alike in Python and in a job.
FORMS = [
    "sin({})",
    "cos({} + {})",
    "tanh({}*{})",
    "exp(-({})**2)",
    "{}/(1 + ({})**2)",
    "log(2 + sin({}))",
    "sqrt(1 + cos({})**2)",
    "(1.5 + sin({}))**p0",
    "arctan({} - {})",
]


def random_model(rng, states, parameters):
    names = [f"y{i}" for i in range(states)] + [f"p{i}" for i in range(parameters)] + ["t"]

    def term(depth):
        if depth == 0:
            return rng.choice(names)
        form = rng.choice(FORMS)
        return form.format(*(term(rng.integers(depth)) for _ in range(form.count("{}"))))

    return {
        "states": {f"y{i}": f"{rng.uniform(-1, 1):.2f}*p{i % parameters}" for i in range(states)},
        "parameters": {f"p{i}": rng.uniform(0.5, 1.5) for i in range(parameters)},
        "equations": {f"y{i}": f"{term(3)} - {term(2)} - 0.3*y{i}" for i in range(states)},
    }


def by_scipy(model, values, times):
    rates = compile(f"[{', '.join(model['equations'].values())}]", "rates", "eval")
    scope = vars(np) | dict(zip(model["parameters"], values, strict=True))
    start = [eval(source, scope) for source in model["states"].values()]

    def field(t, y):
        return eval(rates, scope, dict(zip(model["states"], y, strict=True), t=t))

    return solve_ivp(field, (0, times[-1]), start, "DOP853", times, rtol=1e-12, atol=1e-12).y.T


def check(engine, method, seed, states, parameters):
    rng = np.random.default_rng(seed)
    model, times = random_model(rng, states, parameters), np.sort(rng.uniform(0, 4, 5))
    job = {"model": model, "time": {"save": times}, "analysis": {"kind": "jacobian"}}
    result = sensemble.run(job | {"solver": TIGHT | {"engine": engine, "method": method}})
    values = np.array(list(model["parameters"].values()))
    nudged = np.stack([by_scipy(model, values + 1e-30j * e, times) for e in np.eye(parameters)], -1)
    np.testing.assert_allclose(result["y"][0], nudged[..., 0].real, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(result["jacobian"][0], nudged.imag * 1e30, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("engine", engine_params())
@pytest.mark.parametrize(("seed", "method"), [(100, "tsit5"), (101, "auto")])
def test_every_engine(engine, seed, method):
    check(engine, method, seed, states=3, parameters=3)


@pytest.mark.parametrize("method", ["tsit5", "dop853", "taylor"])
@pytest.mark.parametrize(("seed", "size"), [*enumerate([1, 2, 2, 3, 4, 5, 9, 14])])
@pytest.mark.slow
def test_fused_on_either_side_of_its_unrolling_limits(seed, size, method, request):
    if method == "dop853" and size not in (1, 14) and not request.config.getoption("all_ways"):
        pytest.skip("dop853 has the stepper of tsit5: --all-ways runs it at every size")
    check("fused", method, seed, states=size, parameters=1 + (3 * size) // 4)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "mode"), [*enumerate(["forward", "adjoint"] * 2, 200)])
def test_hessians(seed, mode):
    """Against differences, of the fourth order, of the complex steps."""
    model = random_model(np.random.default_rng(seed), states=3, parameters=3)
    values, step = np.array(list(model["parameters"].values())), 1e-3

    def gradient(at):
        return (
            np.array(
                [(by_scipy(model, at + 1e-30j * e, [1, 2]) ** 2).sum() for e in np.eye(3)]
            ).imag
            * 1e30
        )

    weights = {-2: 1, -1: -8, 1: 8, 2: -1}
    wanted = [
        sum(w * gradient(values + n * step * e) for n, w in weights.items()) for e in np.eye(3)
    ]
    analysis = {"kind": "hessian", "loss": {"sum": "y0^2 + y1^2 + y2^2"}, "mode": mode}
    result = sensemble.run(
        {"model": model, "time": {"save": [1, 2]}, "analysis": analysis, "solver": TIGHT}
    )
    np.testing.assert_allclose(result["hessian"][0], np.array(wanted) / (12 * step), 1e-6, 1e-6)
