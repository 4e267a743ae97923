"""Arrays in a job: nested lists in a file, any library's array in Python, or a tensor's id."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from .. import devices, limits
from ..errors import JobError, quote
from .base import Spec, chosen_by, refusal

_MOST_AXES = limits.ARRAY_AXES
_MOST_ENTRIES = 500_000_000
_ROWS = (list, tuple, range, np.ndarray)
_PLAIN_ENTRIES = {float, int, type(None)}


def as_numbers(value: Any) -> NDArray[Any]:
    """Real numbers as a NumPy array, with NaN for null. An array in memory is not copied."""
    if isinstance(value, list | tuple | range):
        return _from_lists(value)
    if not _is_array(value):
        raise refusal(f"expected a list or an array of numbers, not {quote(value)}.")
    if devices.platform_of(place := _holder(value)) != "cpu":
        raise refusal(f"this array is on {place}, and these numbers are read on the host. Copy it.")
    array = devices.as_numpy(value)
    if array.dtype.kind == "O" and array.ndim:
        return _from_lists(array.tolist())
    if array.dtype.kind not in "fiu":
        raise refusal(f"expected real numbers, not {array.dtype}. Convert the array to float64.")
    return array


def as_operand(value: Any) -> Any:
    """As `as_numbers`, but an array with a device stays as it is: the job and its result follow."""
    if not _is_array(value) or devices.is_host(_holder(value)):
        numbers = as_numbers(value)
        return value if devices.library_of(value) else numbers
    if not (name := devices.type_name(value)).startswith(("float", "bfloat", "int", "uint")):
        raise refusal(f"expected real numbers, not {name}. Convert the array to float32.")
    return value


def _holder(array: Any) -> str:
    if devices.is_traced(array):
        raise refusal(
            "JAX is tracing this array, so it has no values yet. Under jit, grad or vmap, use"
            " sensemble.jax.function."
        )
    first, *others = devices.holders_of(array)
    if others:
        raise refusal(f"this array is spread over {first} and {others[0]}. Put it on one device.")
    return first


def checked_array(value: Any, field: str) -> NDArray[Any]:
    """Real numbers on the host, from any array outside a job."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    try:
        return devices.as_numpy(as_operand(value))
    except PydanticCustomError as error:
        raise JobError(field, error.message()) from None


def as_padded_rows(value: Any) -> Any:
    """As `as_operand`, but rows may differ in length: the short ones end in NaN."""
    if isinstance(value, list | tuple) and value and all(isinstance(v, _ROWS) for v in value):
        rows = [row.tolist() if isinstance(row, np.ndarray) else list(row) for row in value]
        if all(isinstance(row, list) for row in rows):
            longest = max(map(len, rows))
            _check_size(longest * len(rows))
            value = [row + [None] * (longest - len(row)) for row in rows]
    return array_or_tensor(value)


def precision_of(arrays: list[Any]) -> str:
    """What `dtype: auto` means for these columns."""
    return (
        "float32" if all(devices.type_name(array) == "float32" for array in arrays) else "float64"
    )


def to_lists(array: Any) -> Any:
    """Nested lists for JSON, which has no NaN or infinity: they become null."""
    numbers = devices.as_numpy(array)
    if numbers.dtype.kind != "f" or (finite := np.isfinite(numbers)).all():
        return numbers.tolist()
    return np.where(finite, numbers, np.array(None)).tolist()


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _check_size(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise refusal(f"lists hold at most {_MOST_ENTRIES:,} numbers. Give an array or a tensor.")


def _from_lists(value: Any) -> NDArray[Any]:
    shape: list[int] = []
    entries = [value]
    while entries and _length(entries[0]) is not None:
        if len(shape) == _MOST_AXES:
            raise refusal(f"lists nest at most {_MOST_AXES} deep here. Remove a level.")
        length = len(entries[0])
        _check_size(length * len(entries))
        if not all(_length(row) == length for row in entries):
            raise refusal(
                f"the rows differ in length (the first has {length}). Fill the gaps with null."
            )
        shape.append(length)
        entries = list(itertools.chain.from_iterable(entries))
    if not set(map(type, entries)) <= _PLAIN_ENTRIES:
        entries = [_entry(entry, at, shape) for at, entry in enumerate(entries)]
    try:
        return np.array(entries, dtype=np.float64).reshape(shape)
    except OverflowError:
        raise refusal("a number is too large for float64. Rescale it.") from None


def _length(row: Any) -> int | None:
    return len(row) if isinstance(row, _ROWS) and getattr(row, "shape", None) != () else None


def _entry(entry: Any, at: int, shape: list[int]) -> float | None:
    if entry is None:
        return None
    try:
        if not isinstance(entry, bool | np.bool_ | complex):
            return float(entry)
    except (TypeError, ValueError, OverflowError):
        pass
    place = [int(index) for index in np.unravel_index(at, shape)]
    raise refusal(f"entry {place} is {quote(entry)}. Give a number, or null for a missing one.")


def _check_vector(value: Any) -> Any:
    return _flat(as_numbers(value))


def _check_column(value: Any) -> Any:
    array = as_operand(value)
    array = array if devices.is_resident(array) else devices.as_numpy(array)
    return array if len(array.shape) > 1 and array.shape[0] else _flat(array)


def _flat(array: Any) -> Any:
    if len(shape := tuple(array.shape)) != 1 or not shape[0]:
        raise refusal(f"expected a flat list of at least one number, not shape {shape}.")
    return array


def _check_tensor(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(uploaded := getattr(value, "id", None), str):
        return uploaded
    return as_operand(value)


def _schema(axes: int) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": ["number", "null"]}
    return {"type": "array", "items": {"anyOf": [entry, _schema(axes - 1)]} if axes > 1 else entry}


_as_json = PlainSerializer(
    lambda value: value if isinstance(value, str) else to_lists(value), when_used="json"
)
Vector = Annotated[np.ndarray, PlainValidator(_check_vector), _as_json, WithJsonSchema(_schema(1))]
Column = Annotated[Any, PlainValidator(_check_column), _as_json, WithJsonSchema(_schema(3))]
Array = Annotated[np.ndarray, PlainValidator(as_numbers), _as_json, WithJsonSchema(_schema(3))]
ArrayOrId = Annotated[
    Any,
    PlainValidator(lambda value: None if value is None else _check_tensor(value)),
    PlainSerializer(
        lambda value: value if value is None or isinstance(value, str) else to_lists(value),
        when_used="json",
    ),
    WithJsonSchema({"anyOf": [{"type": "string"}, _schema(3)]}),
]


class Tensor(Spec):
    """A large array, given by reference."""

    tensor: ArrayOrId = Field(description="An uploaded tensor's id or, in Python, any array.")


def array_or_tensor(value: Any) -> Any:
    if isinstance(value, Mapping | Tensor):
        return Tensor.model_validate(value)
    array = as_operand(value)
    return array if isinstance(array, np.ndarray) else Tensor(tensor=array)


LargeArray = Annotated[Tensor | Array, chosen_by(array_or_tensor)]
