"""From a problem to the code of its kernel."""

from ...problem import Problem
from .adjoint.sweep import Adjoint
from .codegen.common import Exchange
from .codegen.environment import Environment
from .codegen.layout import ENTRY
from .integrate.fixed_steps import FixedSteps
from .integrate.integrator import Integrator
from .integrate.scheduling import solve_alone, solve_in_turn
from .integrate.tangents import ErrorControlTangents, ForwardSeeds
from .ir.code import Code
from .steppers.families import stepper_for


def write_kernel(code: Code, problem: Problem, method: str, adjoint: bool) -> Exchange:
    """`code` is empty, and its class decides which processor the kernel is for."""
    stepper, written = stepper_for(method), []

    def body() -> None:
        written.append(env := Environment(code, problem, adjoint and stepper.taped_stages > 0))
        integrator = FixedSteps if problem.noise else Integrator
        if adjoint:
            tangents = None if problem.noise else ErrorControlTangents(env)
            Adjoint(env, stepper, integrator(env, stepper, tangents)).solve_in_groups()
        else:
            solve = solve_in_turn if code.is_vector else solve_alone
            solve(env, integrator(env, stepper, ForwardSeeds(env) if problem.wrt else None))

    code.entry(ENTRY, body)
    return written[0].common.exchange
