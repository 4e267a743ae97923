"""The adjoint's memory beyond the workspace: checkpoints, and then a tape of records."""

from ..codegen.environment import Environment
from ..ir.code import Array, Cell
from ..ir.values import INDEX, Lanes, Type

UNKNOWN = 2**60
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS, _MOST_CHECKPOINTS_OF_ONE_MEMBER = 2, 64, 8
_CHECKPOINTS_SHARE = 4
"""They take at most one part in this many of the budget."""


class Record:
    """A step or a jump that some lanes made, and what they started from."""

    def __init__(self, env: Environment, address: Lanes, stages: int) -> None:
        self._code, self._address, self.bytes = env.code, address, 0
        self._lengths: dict[int, int] = {}
        code, states = env.code, env.problem.state_count
        self.is_jump, self.lanes = self._cell(INDEX), self._cell(code.mask)
        self.t, self.t_new, self.t_stop = (self._cell(code.real) for _ in range(3))
        self.saves_before = self._cell(code.whole)
        self.y = self._array(states, code.real)
        self.discrete = self._array(env.discrete_count, code.real)
        self.slip = self._array(states * env.problem.needs_slip, code.real)
        self._each = env.activations.length * env.activations.are_kept
        self.stages = self._array(stages * self._each, code.real)

    def activations(self, stage: int) -> Array:
        return self.stages.at(stage * self._each)

    def load(self) -> "Record":
        """Make its arrays fit to pass to a subroutine. They can then no longer be written."""
        for name, field in vars(self).items():
            if isinstance(field, Array):
                setattr(self, name, self._code.off_tape(field, self._lengths[id(field)]))
        return self

    def _cell(self, type: Type) -> Cell:
        return Cell(self._array(1, type).address, type)

    def _array(self, length: int, type: Type) -> Array:
        array = self._code.on_tape(self._address, self.bytes, type)
        self._lengths[id(array)] = length
        self.bytes += self._code.padded(length * type.bytes)
        return array


class Tape:
    """A solve is cut into segments of as many records as fit. A checkpoint starts a segment.

    A checkpoint is a copy of the first `carried_bytes` of the workspace.
    """

    def __init__(self, env: Environment, carried_bytes: int, stages: int) -> None:
        self._env, self._carried_bytes, self._stages = env, carried_bytes, stages
        self._code = code = env.code
        self._record_bytes = Record(env, code.workspace, stages).bytes
        self.length, self._capacity, self._slots = (code.cell(INDEX) for _ in range(3))
        self._most = _MOST_CHECKPOINTS if code.is_vector else _MOST_CHECKPOINTS_OF_ONE_MEMBER
        self._segments = code.array(self._most, INDEX)
        """The segment that each checkpoint starts, or -1."""
        code.reserved_bytes = _FEWEST_CHECKPOINTS * carried_bytes + self._record_bytes

    def start(self) -> None:
        code, budget = self._code, self._env.arguments.word("budget")
        more = budget / (_CHECKPOINTS_SHARE * self._carried_bytes)
        more = code.minimum(more, self._most - _FEWEST_CHECKPOINTS)
        self._slots.value = more + _FEWEST_CHECKPOINTS
        self._capacity.value = (budget - more * self._carried_bytes) / self._record_bytes + 1
        for slot in code.count(0, self._slots.value):
            self._segments[slot] = code.index(-1)

    @property
    def has_room(self) -> Lanes:
        return self.length.value < self._capacity.value

    def record(self, index: Lanes) -> Record:
        return self._record(index).load()

    def next_activations(self, stage: int) -> Array:
        """In the record that a step will get if it passes."""
        return self._record(self.length.value).activations(stage)

    def append(self) -> Record:
        self.length.value += 1
        return self._record(self.length.value - 1)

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
        code.save_workspace(self._checkpoint(chosen.value), self._carried_bytes)

    def return_to(self, target: Lanes) -> Lanes:
        """Restore the last checkpoint that is not after `target`, and give its segment."""
        code = self._code
        latest, chosen = code.variable(code.index(-1)), code.variable(code.index(0))
        for slot in code.count(0, self._slots.value):
            is_better = (self._segments[slot] <= target) & (self._segments[slot] > latest.value)
            chosen.update(is_better, slot)
            latest.update(is_better, self._segments[slot])
        code.restore_workspace(self._checkpoint(chosen.value), self._carried_bytes)
        return latest.value

    def _record(self, index: Lanes) -> Record:
        first = self._slots.value * self._carried_bytes
        return Record(self._env, self._address(first + index * self._record_bytes), self._stages)

    def _checkpoint(self, slot: Lanes) -> Lanes:
        return self._address(slot * self._carried_bytes)

    def _address(self, offset: Lanes) -> Lanes:
        word = self._env.arguments.word
        return self._code.tape(word("tape_start"), word("tape_bytes"), offset)
