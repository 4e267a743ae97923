"""The tangents s that a solve carries, and the tolerance of each. For a direction v,

ds/dt = (∂f/∂y) s + (∂f/∂p) v,    s(t0) = (∂y0/∂p) v.
"""

from ....problem import Problem
from ....symbolic.derivatives import is_steep
from ....symbolic.graph import Expr, walk
from ...control.step_size import NEARLY_ZERO, StepControl
from ..codegen.environment import Environment
from ..codegen.steady import Directions
from ..ir.accumulator import Accumulator
from ..ir.code import Array
from ..ir.values import INDEX, Index, Lanes
from ..steppers.norms import Norm

_LOGARITHM, _LINEAR, _ENTRY = range(3)
_GOLDEN_RATIO, _OTHER_RATIO = (1 + 5**0.5) / 2, 1 - 0.5**0.5


class ForwardSeeds:
    """One for each entry of `wrt`."""

    are_results = True

    def __init__(self, env: Environment) -> None:
        self._env, count = env, len(env.problem.wrt)
        self._window = env.code.array(2 * count)
        self.directions = Directions(count, lambda: count, self._window.at(count), stride=-1)
        self._wrt = env.code.constants(env.problem.wrt)

    def start(self) -> None:
        code, count = self._env.code, self.directions.most
        for at in code.count(0, 2 * count):
            self._window[at] = code.where(at.equals(count), 1.0, 0.0)

    def offset(self, y: Array) -> None:
        """The first derivatives are those of the initial values."""

    def disturb(self, y: Array, lanes: Lanes, control: StepControl, norm: Norm) -> None:
        """Results are left as they are."""

    def share(self, direction: Index) -> Lanes:
        """A derivative by a large input is small, so its absolute tolerance shrinks with it."""
        return 1 / self._env.code.maximum(abs(self._env.inputs[self._wrt[direction]]), 1)


class ErrorControlTangents:
    """The mixed derivatives that an adjoint's solve carries, to keep its steps short enough.

    In one mixture a large derivative could hide the rest. So the first moves each input by its own
    size, and the last by at least 1, which is left out where that is the same. Their weights
    differ, so that errors which cancel in one do not in the other. An input at 0 leaves no trace in
    the states, so where there is one, the last moves only such inputs. If `wrt` moves the initial
    values, a mixture between them follows equal changes of those.

    The size of a logarithm is 1, whatever its value. If all are logarithms, one mixture is enough.
    Only the first moves arrays, each entry by the mean of its own size and the array's.
    """

    are_results = False

    def __init__(self, env: Environment) -> None:
        self._env, code, problem = env, env.code, env.problem
        self._wrt_count, leaves = len(problem.wrt), problem.directions.leaves
        linear = _linear_inputs(problem).intersection(leaf for leaf in leaves if leaf.size == 1)
        self._arrays = {leaf: code.cell(code.real) for leaf in leaves if leaf.size > 1}
        """With the mean size of each one's entries."""
        scalars = {
            leaf.index: _LINEAR if leaf in linear else _LOGARITHM
            for leaf in leaves
            if leaf.size == 1
        }
        self._kinds = code.constants([scalars.get(at, _ENTRY) for at in problem.wrt])
        self._moves_start = not linear.isdisjoint(walk(problem.initial))
        most, self._count = 1 + bool(linear) + self._moves_start, code.cell(INDEX)
        stride = self._wrt_count + bool(problem.shared)
        seeds = code.array(most * stride)
        # Registers cannot be indexed, so a thread always carries them all.
        self.directions = Directions(
            most, lambda: self._count.value if code.is_vector and linear else most, seeds, stride
        )
        self._wrt = code.constants(problem.wrt)

    def start(self) -> None:
        code, directions = self._env.code, self.directions
        least = code.variable(code.number(1))
        for column in range(directions.most) if self._env.problem.shared else ():
            directions.seeds[column * directions.stride + self._wrt_count] = code.number(
                column == 0
            )
        for leaf, mean in self._arrays.items():
            total = Accumulator(code, interleaved=True)
            for i in code.entries(leaf.size):
                total.add(i, abs(self._env.inputs[i + leaf.index]))
            mean.value = total.result() * (1 / leaf.size)
        for at in code.count(0, self._wrt_count):
            least.value = code.minimum(self._size(at), least.value)
        differs, has_zero = least.value < 1, least.value.equals(0)
        for at in code.count(0, self._wrt_count):
            size = self._size(at)
            own, index = size, self._wrt[at]
            for leaf, mean in self._arrays.items():
                is_within = (index >= leaf.index) & (index < leaf.index + leaf.size)
                own = code.where(is_within, 0.5 * (abs(self._env.inputs[index]) + mean.value), own)
            directions.seeds[at] = self._weight(at) * code.where(own.equals(0), 1.0, own)
            if directions.most == 1:
                continue
            directions.seeds[at + directions.stride] = code.number(0)
            last = at + (directions.most - 1) * directions.stride
            # Zeros leave a member's steps as they are, whatever its neighbours in the lanes carry.
            is_left_out = ~differs | (has_zero & (size > NEARLY_ZERO))
            other = self._weight(at, _OTHER_RATIO) * code.maximum(size, 1)
            other = (
                code.where(self._kinds[at].equals(_ENTRY), 0.0, other) if self._arrays else other
            )
            directions.seeds[last] = code.where(is_left_out, 0.0, other)
        self._count.value = differs.any().to("i64") + (directions.most - 1)

    def offset(self, y: Array) -> None:
        if self._moves_start:
            code, states = self._env.code, self._env.problem.state_count
            for at in code.count(0, states):
                y[at + 2 * states] = code.where(y[at + states].equals(0), 0.0, self._weight(at))

    def disturb(self, y: Array, lanes: Lanes, control: StepControl, norm: Norm) -> None:
        states, steep = self._env.problem.state_count, is_steep(walk(self._env.problem.rates))
        for at in map(self._env.code.index, self._env.code.entries(states)):
            tangent = y[at + states]
            change = control.dither(y[at], tangent, norm.rtol.value, norm.atol[at], steep)
            y.update(at + states, lanes, change.times_plus(self._weight(at), tangent))

    def share(self, direction: Index) -> Lanes:
        return self._env.code.number(1)

    def _size(self, at: Lanes) -> Lanes:
        size = abs(self._env.inputs[self._wrt[at]])
        return self._env.code.where(self._kinds[at].equals(_LINEAR), size, 1)

    def _weight(self, at: Lanes, ratio: float = _GOLDEN_RATIO) -> Lanes:
        """No simple ratio relates these, so the derivatives do not cancel in a mixture."""
        turns = self._env.code.ramp(at) * ratio
        return turns - turns.intrinsic("floor") + 1


def _linear_inputs(problem: Problem) -> set[Expr]:
    """The nodes that move the states other than as x does in exp(x), 10^x or exp(x ln 10)."""
    roots = [*problem.initial, *problem.rates, *(problem.jumps.states if problem.jumps else ())]
    found = set(roots)
    for node in reversed(walk(roots)):
        if node.op == "exp" or (node.op == "pow" and 2 <= (node.args[0].number or 0) <= 10):
            if (exponent := node.args[-1]).op == "multiply":
                factor, exponent = sorted(exponent.args, key=lambda arg: arg.number is None)
                if 0.5 <= abs(factor.number or 0) <= 2.5 and exponent.op == "input":
                    continue
            elif exponent.op == "input":
                continue
        if node in found:
            found.update(node.args)
    return found
