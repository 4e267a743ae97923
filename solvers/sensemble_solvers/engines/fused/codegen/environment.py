"""What expressions can read besides the time and the states."""

from ....problem import Problem
from ....symbolic.graph import ZERO
from ..ir.code import Array, Code
from ..ir.values import Lanes
from .activations import Activations
from .arguments import Arguments
from .common import CommonValues
from .history import History
from .steady import SteadyParts
from .wiener import Wiener


class Environment:
    def __init__(self, code: Code, problem: Problem, keeps_activations: bool) -> None:
        self.code, self.problem = code, problem
        self.arguments = Arguments(code, problem)
        self.direction, self.origin = code.cell(code.real), code.cell(code.real)
        self.discrete_count = len(problem.jumps.initial) if problem.jumps else 0
        states = problem.state_count if problem.jumps else 0
        self.arrays: dict[str, Array] = {
            "input": code.array(problem.input_count),
            "discrete": code.array(self.discrete_count),
            "data": code.array(problem.objective.data_count if problem.objective else 0),
            "slip": code.array(states),
            "span": code.array(1),
            "length": code.array(1),
        }
        looks_within = problem.has_roots or problem.guard is not ZERO
        for kind in ("state_before", "slope_before", "slope", "remainder", "error"):
            self.arrays[kind] = code.array(problem.state_count if looks_within else 0)
        self.inputs, self.discrete = self.arrays["input"], self.arrays["discrete"]
        recall, noise = problem.recall, problem.noise
        self.history = History(code, self.arguments, problem, recall) if recall else None
        self.wiener = Wiener(code, self.arguments, self.inputs, noise) if noise else None
        self.arrays["increment"] = code.array(
            2 * len(problem.noise.sources) if problem.noise else 0
        )
        self.activations = Activations(code, problem, keeps_activations)
        self.steady, self.common = SteadyParts(code), CommonValues(code, self.arguments)

    def time(self, clock: Lanes) -> Lanes:
        return (clock + self.origin.value) * self.direction.value
