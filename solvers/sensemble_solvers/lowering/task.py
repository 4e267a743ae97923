"""A job that has passed every check, ready for an engine. Making one allocates nothing large."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..memo import Memo, cached_property
from ..problem import Batch, Block, Problem
from ..spec import Job
from .arrays import Operands, is_by_member
from .ends import ends_of
from .ensemble.members import Members
from .importers.origin import Origin
from .layout import Layout
from .model.declarations import stored_size
from .model.entries import entry_labels
from .model.equations import Equations
from .model.outline import Outline
from .model.stiffness import lifetimes_in_span
from .schedule import Schedule
from .settings import Settings
from .tolerances import tolerance_settings

_FEWEST_FORCED_STEPS = 32
"""Steps grow tenfold while nothing happens, and would pass over a later pulse in the forcing."""
_STIFF_LIFETIMES = 1000
_verdicts: Memo[bool] = Memo(capacity=128)


@dataclass(frozen=True)
class Task:
    job: Job
    outline: Outline
    equations: Equations
    members: Members
    schedule: Schedule
    settings: Settings
    defaults: list[float]
    """Of the inputs before the settings."""
    held: dict[str, Any]
    """The common arrays, and those that lie on a device and so have no defaults."""
    data: list[Any]
    """As in a `Batch`."""
    dtype: str
    rtol: float
    atol: list[float]
    operands: Operands
    origin: Origin
    given: Job
    """As it came. `job` has plain equations, and the kind of analysis that the kernel runs."""
    direction: Any = None
    """[wrt] or [member, wrt], on any device, for a problem with second derivatives."""
    paths: Callable[[Any], Any] = np.asarray
    """From members' rows, the numbers that decide their noise."""

    @property
    def kind(self) -> str:
        return self.given.analysis.kind

    @property
    def layout(self) -> Layout:
        return self.origin.layout

    @property
    def problem(self) -> Problem:
        return self.equations.problem

    @cached_property
    def solved_shapes(self) -> dict[str, tuple[int, ...]]:
        """One member's share of each floating-point array that solving it gives."""
        shapes = self.layout.shapes(self.problem.result_shapes(self.schedule.count))
        return shapes | {"gradient": (len(self.outline.wrt),)} if self.equations.summed else shapes

    @property
    def solved_numbers(self) -> int:
        """How many those are in all."""
        return sum(map(math.prod, self.solved_shapes.values()))

    @property
    def output_labels(self) -> list[str]:
        return self.layout.outputs(self.equations.outputs)

    @property
    def has_own_times(self) -> bool:
        """Whether each member has save times of its own."""
        return self.layout.is_plain and (self.schedule.save.ndim == 2 or bool(self.equations.end))

    @cached_property
    def own_inputs(self) -> dict[int, Any]:
        """Those that differ by subject or by experiment, beside the ensemble's columns."""
        inputs, keys = self.equations.inputs, self.equations.settings
        own = {inputs[name]: column for name, column in self.origin.own.items()}
        places = enumerate(keys, len(inputs))
        return own | {at: self.settings.own[key] for at, key in places if key in self.settings.own}

    @cached_property
    def _all_defaults(self) -> list[float]:
        keys = self.equations.settings
        values = self.settings.values | tolerance_settings(keys, self.rtol, self.atol)
        found = self.defaults + [values[key] for key in keys]
        if not self.equations.is_second_order:
            return found
        is_listed = isinstance(self.direction, np.ndarray) and self.direction.ndim == 1
        direction = self.direction.tolist() if is_listed else [0.0] * len(self.problem.wrt)
        return [*found, *direction, float(self.direction is None)]

    def along(self, direction: Any) -> "Task":
        """Its loss is then the slope along `direction`, and its gradient the Hessian times that."""
        return replace(self, direction=direction)

    @cached_property
    def is_stiff_at_defaults(self) -> bool:
        """For a problem whose defaults are estimates. Its members and tolerances have no say."""
        if self.layout.is_plain or self.layout.has_rest:
            return self.layout.has_rest

        def look() -> bool:
            alone = replace(self, members=Members(1, [], "ensemble", list))
            return lifetimes_in_span(self.problem, alone.batch(slice(0, 1))) > _STIFF_LIFETIMES

        own = (np.asarray(a).tobytes() for a in (*self.own_inputs.values(), self.schedule.save))
        key = (self.problem.fingerprint, np.array(self.defaults).tobytes(), self.dtype, *own)
        return _verdicts.get(key, look)

    def with_numbers(self, parts: list[Any], parameters: list[float] | None) -> "Task":
        """With other values for as many members, and perhaps for the first of the defaults.

        All else is shared with this task, down to the arrays of its batch. `job` is not updated.
        """
        _ = self._whole_batch, self.solved_shapes
        twin = object.__new__(Task)
        vars(twin).update(vars(self), members=self.members.with_parts(parts))
        if parameters is not None:
            for name in ("defaults", "_all_defaults"):
                vars(twin)[name] = parameters + getattr(self, name)[len(parameters) :]
        return twin

    @cached_property
    def _whole_batch(self) -> Batch:
        return self.batch(slice(0, self.members.size))

    def value_of(self, name: str) -> Any:
        """A parameter's, with its entries in C order, on any device."""
        return self.held[name] if name in self.held else np.array(self.defaults[self._places(name)])

    def with_values(self, values: Mapping[str, Any]) -> "Task":
        """With other values, on any device, for these parameters. `job` is not updated."""
        defaults, held = list(self.defaults), dict(self.held)
        for name, value in values.items():
            if name in self.equations.common or not isinstance(value, np.ndarray):
                held[name] = value
            else:
                held.pop(name, None)
                defaults[self._places(name)] = value.ravel().tolist()
        return replace(self, defaults=defaults, held=held)

    def _places(self, name: str) -> slice:
        """Among the inputs."""
        if name in self.equations.inputs:
            return slice(first := self.equations.inputs[name], first + 1)
        shape = dict(self.outline.shapes)[name]
        size = stored_size(shape, pattern := dict(self.outline.patterns).get(name))
        first = self.equations.inputs[entry_labels(name, (1,) * (1 if pattern else len(shape)))[0]]
        return slice(first, first + size)

    def with_solver(self, **fields: Any) -> "Task":
        """For fields that lowering does not read."""
        solver = self.job.solver.model_copy(update=fields)
        return replace(self, job=self.job.model_copy(update={"solver": solver}))

    def times(self, span: slice) -> NDArray[Any]:
        """As the result gives them."""
        if self.layout.times is not None:
            return np.array(self.layout.times)
        if self.problem.is_steady:
            return np.array([math.inf])
        if self.equations.end:
            return np.array(self._until_ends(span, self._numbers(span)).save, np.float64)
        save = self.origin.subjects.times if self.origin.subjects else self.schedule.save
        return np.array(save[span] if save.ndim == 2 else save, np.float64)

    def batch(self, span: slice, table: Any = None) -> Batch:
        """The numbers of the members in `span`. Arrays of the right type are not copied.

        `table` holds just those members, if they were generated on a device.
        """
        whole: Batch | None = vars(self).get("_whole_batch")
        if whole and span == slice(0, self.members.size):
            with np.errstate(over="ignore"):
                members = self.layout.spread(self.member_blocks(span))
                members += whole.members[len(members) :]
                return whole.but(members=members, defaults=self._cast(self._all_defaults))
        fewest_steps = _FEWEST_FORCED_STEPS if self.problem.is_forced else 1
        with np.errstate(over="ignore"):  # The member's status reports it.
            numbers, rows = self._numbers(span, table), self.layout.rows(span)
            schedule, own = self.schedule, rows
            if self.equations.end:
                schedule, own = self._until_ends(span, numbers), slice(None)
            return Batch(
                size=(span.stop - span.start) * self.layout.count,
                clock=schedule.clock(own, self.dtype, self.job.solver.max_step, fewest_steps),
                data=[
                    self._block(d, rows if is_by_member(d) else slice(0, None)) for d in self.data
                ],
                table=self._cast(self.settings.table),
                rtol=self.rtol,
                atol=self._cast(self.atol),
                max_steps=self.job.solver.max_steps,
                **numbers,
            )

    def _numbers(self, span: slice, table: Any = None) -> dict[str, Any]:
        """The fields of a batch that hold its inputs and its common arrays."""
        varied = [*map(self.equations.inputs.__getitem__, self.members.names), *self.own_inputs]
        members = self.layout.spread(self.member_blocks(span) if table is None else [Block(table)])
        rows = self.layout.rows(span)
        members = members + [self._block(own, rows) for own in self.own_inputs.values()]
        for name in (name for name in self.held if name not in self.equations.common):
            varied += range(self.problem.input_count)[self._places(name)]
            members.append(Block(self.held[name].reshape(1, -1)))
        if (v := self.direction) is not None and (v.ndim > 1 or not isinstance(v, np.ndarray)):
            varied += range(self.problem.input_count - 1)[-len(self.problem.wrt) :]
            block = self._block(v, span) if v.ndim > 1 else Block(v.reshape(1, -1))
            members += self.layout.spread([block])
        if noise := self.problem.noise:
            high, low = np.divmod(self.paths(np.arange(span.start, span.stop)), 1 << 24)
            varied += noise.inputs[-2:]
            members += [Block(self._cast(low)), Block(self._cast(high))]
        common = [self._array(self.held[name]) for name in self.equations.common]
        defaults = self._cast(self._all_defaults)
        return {"defaults": defaults, "varied": varied, "members": members, "common": common}

    def _until_ends(self, span: slice, numbers: dict[str, Any]) -> Schedule:
        assert self.equations.end
        to_host = partial(self.operands.on_host, field="time.end")
        ends = ends_of(self.equations.end, span.stop - span.start, to_host=to_host, **numbers)
        return self.schedule.until(ends, span, self.dtype)

    def _array(self, array: Any) -> Any:
        is_here = isinstance(array, np.ndarray)
        return np.ascontiguousarray(self._cast(array)).ravel() if is_here else array

    def member_blocks(self, span: slice) -> list[Block]:
        if self.members.parts:
            return [self._block(part, span) for part in self.members.parts()]
        assert self.members.recipe
        make, arrays = self.members.recipe(span)
        with np.errstate(all="ignore"):  # The member's status reports it.
            return [Block(self._cast(make(np, span.start, *arrays)))]

    def _block(self, array: Any, span: slice) -> Block:
        is_here = isinstance(array, np.ndarray)
        return Block(self._cast(array[span])) if is_here else Block(array, span.start)

    def _cast(self, values: Any) -> NDArray[Any]:
        array = np.asarray(values, self.dtype)
        return array if array.flags.aligned else array.copy()
