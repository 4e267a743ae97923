"""The shapes and the numbers of a model's states, parameters and constants."""

import contextlib
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from ... import limits
from ...errors import JobError
from ...spec import Model, Tensor
from ...spec.messages import to_job_error
from ...spec.model_values import Filled, SparseMatrix
from ...symbolic.contraction import Indices
from ...symbolic.functions import FUNCTIONS
from ...symbolic.graph import symbol
from ...symbolic.parser import names_in, parse_array
from ...symbolic.shaped import Shape, Sparse, Value, shape_of, shaped
from ..arrays import Operands
from .definitions import in_order_of_use

SECTIONS = ("parameters", "states", "constants")
Pattern = tuple[Indices, Indices]
"""The rows and the columns of a sparse matrix."""


class Declarations(NamedTuple):
    """Only arrays are listed."""

    shapes: dict[str, Shape]
    patterns: dict[str, Pattern]
    values: dict[str, Any]
    """On any device. An array that is filled, or has an expression, has none."""


def declare(model: Model, operands: Operands) -> Declarations:
    found = Declarations({}, {}, {})
    for section in SECTIONS:
        for name, given in getattr(model, section).items():
            if not isinstance(given, float | str):
                _declare(found, name, given, f"model.{section}.{name}", operands)
    written = tuple((name, x) for name, x in model.states.items() if isinstance(x, str))
    if written and model.sbml_text is None:
        known = tuple((n, found.shapes.get(n, ())) for n in (*model.parameters, *model.constants))
        parts = tuple(found.patterns.items()), tuple(model.definitions.items()), tuple(model.tables)
        found.shapes.update(_inferred(written, known, *parts))
    count = sum(math.prod(found.shapes.get(name, ())) for name in model.states)
    if count > limits.STATES:
        reason = f"they have {count:,} entries and the limit is {limits.STATES:,}. Use fewer."
        raise JobError("model.states", reason)
    return found


def _declare(found: Declarations, name: str, given: Any, field: str, operands: Operands) -> None:
    if isinstance(given, SparseMatrix):
        given = _with_tensors_read(given, field, operands)
        found.patterns[name] = Indices(given.rows), Indices(given.columns)
        found.values[name] = given.values
    elif isinstance(given, Tensor | np.ndarray):
        found.values[name] = given = operands.resolve(given, field)
    elif not isinstance(given, Filled):
        return
    shape = tuple(given.shape)
    size = len(found.values[name]) if isinstance(given, SparseMatrix) else math.prod(shape)
    if not 0 < size <= limits.ARRAY_ENTRIES or len(shape) > limits.ARRAY_AXES:
        raise JobError(
            field,
            f"its shape is {shape}. Give from 1 to {limits.ARRAY_ENTRIES:,} entries, on at most"
            f" {limits.ARRAY_AXES} axes.",
        )
    if shape:
        found.shapes[name] = shape


def _with_tensors_read(given: SparseMatrix, field: str, operands: Operands) -> Any:
    tensors = {part: x for part, x in given if isinstance(x, Tensor)}
    read = {part: operands.on_host(x, f"{field}.{part}") for part, x in tensors.items()}
    try:
        return SparseMatrix.model_validate(dict(given) | read) if read else given
    except ValidationError as error:
        fault = to_job_error(error)
        raise JobError(f"{field}.{fault.field}", fault.reason) from None


def source_of(given: Any) -> Any:
    """The number or the expression that fills it, if it has one."""
    return given.value if isinstance(given, Filled) else given


def stored_size(shape: Shape, pattern: Pattern | None) -> int:
    return len(pattern[0].values) if pattern else math.prod(shape)


def with_axes(leaf: Any, shape: Shape, pattern: Pattern | None) -> Value:
    return Sparse(leaf, shape, *pattern) if pattern else shaped(leaf, shape)


@functools.lru_cache(maxsize=128)
def _inferred(
    states: tuple[tuple[str, str], ...],
    known: tuple[tuple[str, Shape], ...],
    sparse: tuple[tuple[str, Pattern], ...],
    definitions: tuple[tuple[str, Any], ...],
    tables: tuple[str, ...],
) -> dict[str, Shape]:
    """A state has the shape of its initial expression. Any fault in that is reported later."""
    patterns: Mapping[str, Pattern] = dict(sparse)
    names = {
        name: with_axes(symbol("common", 0, stored_size(shape, own)), shape, own)
        for name, shape in known
        for own in [patterns.get(name)]
    }
    functions = FUNCTIONS | dict.fromkeys(tables, FUNCTIONS["exp"])
    sources, found = dict(definitions), {}
    with contextlib.suppress(JobError):
        for name in in_order_of_use({n: (source, "") for n, source in definitions}, names):
            if set(names_in(sources[name], "")).isdisjoint(sources.keys() - names.keys()):
                with contextlib.suppress(JobError):
                    names[name] = parse_array(sources[name], "", names, functions)
        for name, source in states:
            if shape := shape_of(parse_array(source, "", names, functions)):
                found[name] = shape
    return found
