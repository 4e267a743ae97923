"""From a problem to the code of its kernel."""

from ...problem import Problem
from .adjoint import Adjoint
from .directions import Axes, Probes
from .environment import Environment
from .integrator import Integrator
from .layout import ENTRY
from .llvm.code import Code
from .methods import METHODS
from .seating import solve_in_turn


def write_kernel(problem: Problem, method: str, adjoint: bool, dtype: str, lanes: int) -> Code:
    code, tableau = Code(dtype, lanes), METHODS[method]

    def body() -> None:
        env = Environment(code, problem)
        if adjoint:
            Adjoint(env, tableau, Integrator(env, tableau, Probes(env))).solve_in_groups()
        else:
            solve_in_turn(env, Integrator(env, tableau, Axes(env) if problem.wrt else None))

    code.entry(ENTRY, body)
    return code
