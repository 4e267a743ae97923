"""The adjoint's memory, which lies after the workspace: checkpoints, and then a tape of records."""

from .environment import Environment
from .llvm.code import WORKSPACE_ALIGNMENT, Array, Cell
from .llvm.values import INDEX, Lanes, Type

UNKNOWN = 2**60
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 2, 64
_CHECKPOINTS_SHARE = 4
"""They take at most one part in this many of the budget."""


class Record:
    """A step or a jump that some lanes made, and what they started from."""

    def __init__(self, env: Environment, address: Lanes) -> None:
        self._address, self.bytes = address, 0
        code, states = env.code, len(env.problem.rates)
        self.is_jump, self.lanes = self._cell(INDEX), self._cell(code.mask)
        self.t, self.t_new, self.t_stop = (self._cell(code.real) for _ in range(3))
        self.saves_before = self._cell(code.whole)
        self.y = self._array(states, code.real)
        self.discrete = self._array(env.discrete_count, code.real)
        self.slip = self._array(states * env.problem.needs_slip, code.real)

    def _cell(self, type: Type) -> Cell:
        return Cell(self._array(1, type).address, type)

    def _array(self, length: int, type: Type) -> Array:
        array = Array(self._address, self.bytes, type)
        self.bytes += -(-length * type.bytes // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT
        return array


class Tape:
    """A solve is cut into segments of as many records as fit. A checkpoint starts a segment.

    A checkpoint is a copy of the first `carried_bytes` of the workspace.
    """

    def __init__(self, env: Environment, carried_bytes: int) -> None:
        self._env, self._carried_bytes = env, carried_bytes
        self._code = code = env.code
        self._record_bytes = Record(env, code.workspace).bytes
        self.length, self._capacity, self._slots = (code.cell(INDEX) for _ in range(3))
        self._segments = code.array(_MOST_CHECKPOINTS, INDEX)
        """The segment that each checkpoint starts, or -1."""
        code.reserved_bytes = _FEWEST_CHECKPOINTS * carried_bytes + self._record_bytes

    def start(self) -> None:
        code, budget = self._code, self._env.arguments.word("budget")
        more = budget / (_CHECKPOINTS_SHARE * self._carried_bytes)
        more = code.minimum(more, _MOST_CHECKPOINTS - _FEWEST_CHECKPOINTS)
        self._slots.value = more + _FEWEST_CHECKPOINTS
        self._capacity.value = (budget - more * self._carried_bytes) / self._record_bytes + 1
        for slot in code.count(0, self._slots.value):
            self._segments[slot] = code.index(-1)

    @property
    def has_room(self) -> Lanes:
        return self.length.value < self._capacity.value

    def record(self, index: Lanes) -> Record:
        address = self._checkpoint(self._slots.value) + index * self._record_bytes
        return Record(self._env, address)

    def append(self) -> Record:
        self.length.value += 1
        return self.record(self.length.value - 1)

    def keep(self, segment: Lanes, target: Lanes) -> None:
        """Checkpoints at multiples of large powers of 2 last longest, which keeps them spread."""
        code = self._code
        least, chosen = code.variable(code.index(UNKNOWN)), code.variable(code.index(0))
        for slot in code.count(0, self._slots.value):
            held = self._segments[slot]
            worth = code.where(held.equals(0), UNKNOWN - 1, held & (0 - held))
            worth = code.where((held < 0) | (held > target), 0, worth)
            worth = code.where(held.equals(segment), -1, worth)
            chosen.update(worth < least.value, slot)
            least.value = code.minimum(worth, least.value)
        self._segments[chosen.value] = segment
        code.copy(self._checkpoint(chosen.value), code.workspace, self._carried_bytes)

    def return_to(self, target: Lanes) -> Lanes:
        """Restore the last checkpoint that is not after `target`, and give its segment."""
        code = self._code
        latest, chosen = code.variable(code.index(-1)), code.variable(code.index(0))
        for slot in code.count(0, self._slots.value):
            is_better = (self._segments[slot] <= target) & (self._segments[slot] > latest.value)
            chosen.update(is_better, slot)
            latest.update(is_better, self._segments[slot])
        code.copy(code.workspace, self._checkpoint(chosen.value), self._carried_bytes)
        return latest.value

    def _checkpoint(self, slot: Lanes) -> Lanes:
        offset = self._env.arguments.word("tape_offset")
        return self._code.workspace + (offset + slot * self._carried_bytes)
