"""What each name of a model means in an expression.

A model's arrays are either all unrolled, or all kept whole. The blocks of a value are then its
entries, or the one array.
"""

import math
from collections.abc import Mapping
from functools import partial

from ...errors import JobError, quote
from ...symbolic import shaped
from ...symbolic.functions import FUNCTIONS, Function
from ...symbolic.graph import TIME, ZERO, Expr, Substitution, apply, summed, symbol, where
from ...symbolic.parser import Source, as_number, parse_array
from ...symbolic.shaped import Value, shape_of
from ...symbolic.unrolling import Unroller
from ..curves import Stretch, curve_at
from ..frame import Frame
from ..population import MEAN, SD
from .declarations import with_axes
from .definitions import in_order_of_use
from .delays import Delays
from .entries import array_name, entry_labels, position
from .metrics import Metric, Readers
from .outline import Outline
from .storage import Storage


class Scope:
    def __init__(
        self, outline: Outline, frame: Frame, storage: Storage, unroller: Unroller | None
    ) -> None:
        self._unroll, shapes, patterns = unroller, dict(outline.shapes), dict(outline.patterns)
        self.names: dict[str, Value] = {}
        first = 0
        for name, _ in outline.states:
            size = math.prod(shape := shapes.get(name, ()))
            self.names[name], first = (
                shaped.shaped(symbol("state", first, size), shape),
                first + size,
            )
        for name in (*outline.parameters, *outline.constants):
            self.names[name] = with_axes(
                storage.leaves[name], shapes.get(name, ()), patterns.get(name)
            )
        self.delays = Delays(frame)
        self._functions = FUNCTIONS | {"delay": Function(partial(apply, "delay"), 2)}
        self._functions |= {
            name: Function(
                partial(
                    curve_at, stretch=Stretch(frame, f"tables.{name}"), degree=3 if is_cubic else 1
                )
            )
            for name, is_cubic in outline.tables
        }
        self._just_after, self._has_inputs = Substitution({}), bool(outline.inputs)
        self._in_own_time = Substitution({TIME: frame.time, frame.time: frame.time})
        self._has_own_time = frame.own_time is not None
        for name, is_linear, controls in outline.inputs:
            stretch = Stretch(frame, f"inputs.{name}")
            time = TIME if name in outline.covariates else frame.time
            self._just_after.replace(stretch.cell(time), stretch.cell(time + frame.slack))
            self.names[name] = curve_at(TIME, stretch, int(is_linear))
            if controls:
                self.names[name] = self._controlled(name, stretch, is_linear, *controls)
        self.covariates = [shaped.flat(self.names[name]) for name in outline.covariates]
        """Those that change. They follow the clock, and all else the model's own time."""
        for curve in self.covariates:
            self._in_own_time.replace(curve, curve)
        self.readers = Readers(self.parse, partial(self.of_parameters, what="a metric's window"))
        self.metrics: dict[str, Metric] = {}
        sources = {name: (source, _field_of(name)) for name, source in outline.definitions}
        for each in outline.metrics:
            self.metrics[each.name] = metric = Metric(each, first, frame)
            first += len(metric.states)
            sources[each.name] = each.source if metric.is_extreme else 0.0, each.source_field
        order = in_order_of_use(sources, self.names)
        # Those not yet parsed are never read, but a misspelling can be matched against them.
        self.names |= dict.fromkeys(sources, ZERO)
        for name in order:
            is_metric = name in self.metrics
            self.names[name] = (
                self.metrics[name].value(self.readers) if is_metric else self._array(*sources[name])
            )

    def parse(self, source: Source, field: str, more: Mapping[str, Value] | None = None) -> Expr:
        """One number."""
        return self.blocks(as_number(self._array(source, field, more), source, field))[0]

    def parse_for(self, name: str, source: Source, field: str) -> list[Expr]:
        """A value for each block of that state, or for that one entry."""
        value = self._array(source, field)
        shape = () if "[" in name else shape_of(self.names[name])
        try:
            return self.blocks(
                shaped.broadcast_to(value, shape) if shape or shape_of(value) else value
            )
        except shaped.ShapeError:
            remedy = "Make them agree." if shape else "Members' values go in ensemble."
            both = f"has the shape {shape_of(value)}, and {name} has the shape {shape}"
            raise JobError(field, f"{quote(source)} {both}. {remedy}") from None

    def of_parameters(self, source: Source, field: str, what: str) -> Expr:
        return require_fixed(self.parse(source, field), field, what)

    def blocks(self, value: Value) -> list[Expr]:
        """A scalar may stand in for a whole array."""
        flat, size = shaped.flat(value), math.prod(shape_of(value))
        found = self.delays.resolved(self._unroll(flat, size) if self._unroll else [flat])
        return self._in_own_time(found) if self._has_own_time else found

    def scalar(self, reference: str, field: str) -> Expr:
        """A state that is a number, or one entry of one."""
        if shape := shape_of(value := self.named(reference, field)):
            example = entry_labels(reference, (1,) * len(shape))[0]
            raise JobError(field, f"{reference!r} is an array. Name one entry, as in {example}.")
        return self.blocks(value)[0]

    def sizes(self, value: Value) -> list[int]:
        """Of its blocks."""
        size = math.prod(shape_of(value))
        return [1] * size if self._unroll else [size]

    def named(self, reference: str, field: str) -> Value:
        """An array, a number or one entry."""
        value = self.names[array_name(reference)]
        at = position(reference, shape_of(value), field)
        return value if at is None else shaped.index(shaped.reshape(value, -1), (at,))

    def at_instant(self, value: Expr) -> Expr:
        """For a time that is an input's own but for rounding, read the input after its step."""
        return self._just_after([value])[0] if self._has_inputs else value

    def _array(self, source: Source, field: str, more: Mapping[str, Value] | None = None) -> Value:
        names = {**self.names, **more} if more else self.names
        value = parse_array(source, field, names, self._functions)
        if isinstance(value, shaped.Sparse):
            raise JobError(field, "a sparse matrix can only be multiplied. Write it beside an @.")
        return value

    def _controlled(
        self, name: str, stretch: Stretch, is_linear: bool, source: str, count: int
    ) -> Expr:
        """Its stretch has the curve whose values are 0, 1, 2 and so on."""
        field = f"model.inputs.{name}.values"
        if shape_of(values := self._array(source, field)) != (count,):
            both = f"has the shape {shape_of(values)}, and times has the shape {(count,)}"
            raise JobError(field, f"{quote(source)} {both}. Give a value for each time.")
        array = require_fixed(shaped.flat(values), field, "an input's values")
        anchor, lower, slope = (stretch.column(at, stretch.cell(TIME)) for at in range(3))
        low, high = (
            summed(where(apply("equal", symbol("ramp", 0, count), at), array, 0), count)
            for at in (lower, lower + 1)
        )
        return low + (high - low) * slope * (TIME - anchor) if is_linear else low


def _field_of(definition: str) -> str:
    return f"{'population' if definition in (MEAN, SD) else 'model.definitions'}.{definition}"


def require_fixed(value: Expr, field: str, what: str) -> Expr:
    if value.kinds & {"state", "time"}:
        raise JobError(
            field,
            f"{what} cannot depend on a state or on t, even through a definition."
            " Write it in terms of parameters.",
        )
    return value
