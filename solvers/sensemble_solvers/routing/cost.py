"""The time that a job should take, from its size and an engine's `Speed`."""

from ..analyses import analysis_of
from ..engines import ENGINES
from ..lowering import Task
from ..result import Route

_STAGES = {"tsit5": 6, "taylor": 10, "dop853": 12, "dopri8": 13, "vern7": 10, "vern9": 16}
_STAGES |= {"euler": 2, "milstein": 3, "sra1": 4}
_STIFF_STAGES = 8
_EVALUATIONS_AT_DEFAULT_TOLERANCE, _EVALUATIONS_FOR_A_JUMP = 600, 30
_OPERATIONS_FOR_A_STATE = 12
"""Those of the method itself, for each evaluation."""
_SOLVES_IN_AN_ADJOINT = 6
_OPERATIONS_THAT_DOUBLE_A_COMPILE = 1000


def stages(method: str) -> int:
    return _STAGES.get(method, _STIFF_STAGES)


def tolerance_factor(task: Task) -> float:
    return float((1e-6 / task.rtol) ** (1 / 6))


def guess_evaluations(task: Task) -> float:
    """Of the rates, for each member of a model that has never run here."""
    model = task.job.model
    doses = sum(dose.count if isinstance(dose.count, float) else 1 for dose in model.doses)
    jumps = doses + len(model.events) + sum(len(curve.times) for curve in model.inputs.values())
    smooth = _EVALUATIONS_AT_DEFAULT_TOLERANCE * tolerance_factor(task)
    if (step := task.job.solver.step) and task.schedule.end:
        smooth = stages("milstein") * (task.schedule.end - task.schedule.start) / step
    return smooth + _EVALUATIONS_FOR_A_JUMP * jumps


def work_seconds(
    task: Task, route: Route, members: int, evaluations: float, stiff_share: float
) -> float:
    """Beyond the engine's cost for any call, and before the machine's correction."""
    problem, speed = task.problem, ENGINES[route.engine].speed(task, route.device)
    states = problem.state_count
    solves = _SOLVES_IN_AN_ADJOINT if route.mode == "adjoint" else 1 + len(problem.wrt)
    rates = problem.operations + _OPERATIONS_FOR_A_STATE * states
    is_dense = not ENGINES[route.engine].has_sparse_lu
    matrix = rates + states**2 if is_dense else 2 * rates
    operations = solves * (rates + stiff_share * matrix)
    operations += stiff_share * is_dense * states**3 / stages("stiff")
    analysis = analysis_of(task)
    at_once = max(members * task.layout.count * analysis.width, speed.width)
    return analysis.rounds * evaluations * (speed.latency + at_once * operations / speed.throughput)


def compile_seconds(task: Task, route: Route, is_loaded: bool) -> float:
    speed = ENGINES[route.engine].speed(task, route.device)
    size = 1 + task.problem.code_size / _OPERATIONS_THAT_DOUBLE_A_COMPILE
    kind = 3 if route.mode == "adjoint" else 1.5 if route.mode else 1
    return (0 if is_loaded else speed.start) + speed.compile * size * kind
