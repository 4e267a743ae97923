"""Each method's order, measured on single steps of the compiled code."""

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy.integrate import solve_ivp

import sensemble
from sensemble_solvers.analyses import lower
from sensemble_solvers.engines.fused.codegen.environment import Environment
from sensemble_solvers.engines.fused.codegen.system import System
from sensemble_solvers.engines.fused.ir.code import Array
from sensemble_solvers.engines.fused.steppers.families import stepper_for
from sensemble_solvers.engines.fused.steppers.methods import METHODS
from sensemble_solvers.engines.fused.steppers.norms import Norm
from sensemble_solvers.engines.fused.targets.cpu.code import VectorCode
from sensemble_solvers.engines.fused.targets.cpu.jit import Library, compile_object, host
from tests.conformance import ordinary_methods
from tests.jobs import LORENZ, one_state

EXPLICIT = ("tsit5", "dop853")
DENSE_ORDERS = {"tsit5": 4, "dop853": 7, "taylor": 10, "rodas4": 3, "rodas5p": 4}
STARTS = np.linspace(0, 5, 8)


def exact(t):
    return 1 / (2 - np.sin(t))


def step_errors(name, lengths, theta):
    """For y' = cos(t) y^2, the worst error over `STARTS` at the step's end and at `theta`."""
    job = sensemble.Job(model=one_state("cos(t)*y^2"), time={"end": 1})
    code = VectorCode("float64", len(STARTS))

    def body():
        system = System(Environment(code, lower(job).problem, False))
        table, y, between = Array(code.arguments, 0, code.real), system.array(), system.array()
        t, length, y[0] = table[0], table[1], table[2]
        system.env.direction.value, system.env.origin.value = code.number(1), code.number(0)
        stepper = stepper_for(name)
        norm = Norm(system, stepper.order, stepper.null_rules)
        norm.rtol.value = norm.atol[0] = code.number(1)
        for _, scale in norm._scales:
            scale.value = code.number(1)
        step = stepper.step(system, t, t + length, y, system.rates(t, y), norm)
        table[0] = step.y_new[0]
        step.dense_output().evaluate(t + theta * length, system.components(), between)
        table[1] = between[0]

    code.entry("step", body)
    library = Library(compile_object(str(code), host()))
    workspace = np.empty(code.workspace_bytes + 64, np.uint8)
    for length in lengths:
        table = np.array([STARTS, np.full_like(STARTS, length), exact(STARTS)])
        library.function("step")(table.ctypes.data, -(-workspace.ctypes.data // 64) * 64)
        yield np.abs(table[:2] - exact(STARTS + length * np.array([[1], [theta]]))).max(axis=1)


@pytest.mark.parametrize("name", ordinary_methods("fused"))
def test_order_of_steps_and_of_dense_output(name):
    tableau = METHODS[name]
    lengths = {4: 0.02, 5: 0.04, 8: 0.1, 10: 0.3}[tableau.order] * 1.2 ** np.arange(4)
    errors = list(step_errors(name, lengths, theta=0.37))
    orders = np.polyfit(np.log(lengths), np.log(errors), 1)[0] - 1
    assert orders == pytest.approx([tableau.order, DENSE_ORDERS[name]], abs=0.5)


@pytest.mark.parametrize("name", EXPLICIT)
def test_tableau_is_consistent(name):
    tableau = METHODS[name]
    for node, row in tableau.stages + tableau.dense_stages:
        assert sum(row.values()) == pytest.approx(node, abs=1e-13)
    for row in (tableau.error.weights, *tableau.dense):
        assert sum(row.values()) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("method", "scipy_method"), [("tsit5", "RK45"), ("dop853", "DOP853")])
def test_steps_are_about_as_few_as_scipys(method, scipy_method):
    def rates(_, u):
        return [10 * (u[1] - u[0]), u[0] * (28 - u[2]) - u[1], u[0] * u[1] - 8 / 3 * u[2]]

    peer = solve_ivp(rates, (0, 10), [1, 0, 0], scipy_method, rtol=1e-8, atol=1e-8)
    tried = peer.nfev / len(METHODS[method].stages)
    solver = {"method": method, "rtol": 1e-8, "atol": 1e-8}
    steps = sensemble.run({"model": LORENZ, "time": {"end": 10}, "solver": solver})["steps"][0]
    assert steps <= 1.25 * tried


@pytest.mark.parametrize("name", EXPLICIT)
def test_the_second_estimate_measures_one_derivative(name):
    """For y' = y, a null rule of order p has no lower power of h than h^p."""
    tableau = METHODS[name]
    stages = [Polynomial(1)]
    for _, row in tableau.stages:
        stages.append(1 + Polynomial([0, 1]) * sum(a * stages[j] for j, a in row.items()))
    rule = tableau.check
    powers = sum(weight * stages[j] for j, weight in rule.weights.items()).coef[: rule.order]
    np.testing.assert_allclose(powers[:-1], 0, atol=1e-6)
    assert abs(powers[-1]) > 0.1
