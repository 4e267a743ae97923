"""What all parts of a job share: strict fields and the types of single values."""

import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from .. import limits
from ..errors import quote, suggest

RESERVED_NAMES = frozenset({"t", "and", "or", "not"})
_IMPORTED_NAME = re.compile(r"\w+(\.\w+)+|(amount|concentration)\(\w+(\.\w+)?\)", re.ASCII)


_ENTRY = re.compile(r"(\w+)\s*\[(\s*-?[0-9]{1,9}\s*(?:,\s*-?[0-9]{1,9}\s*)*)\]")


def refusal(reason: str, key: object = None) -> PydanticCustomError:
    """An error for a validator to raise, about its own field or about `key` inside it."""
    if isinstance(key, str):  # Half a surrogate pair would fail inside pydantic.
        key = key.encode(errors="replace").decode()
    return PydanticCustomError("refusal", "{reason}", {"key": key, "reason": reason})


class Spec(BaseModel):
    """A part of a job. Unknown fields are refused with the nearest known one."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            known = cls.__pydantic_fields__
            for key in given:
                if key not in known:
                    raise refusal(f"unknown field {quote(key)}. {suggest(key, known)}", key)
        return given

    def __eq__(self, other: object) -> bool:
        """Pydantic's own would ask an array for its truth value."""
        if not isinstance(other, type(self)):
            return NotImplemented
        return self.model_dump(mode="json") == other.model_dump(mode="json")

    def require_one_of(self, *fields: str) -> None:
        given = [name for name in fields if getattr(self, name) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise refusal(f"give exactly one of {', '.join(fields)} (found {found}).")


def _check_name(name: Any) -> str:
    if isinstance(name, bool):
        raise refusal("a YAML reader took this name for true or false. Put it in quotes.")
    if not isinstance(name, str) or not name.isidentifier():
        raise refusal(
            f"{quote(name)} is not a name. Use letters, digits and _, and start with no digit."
        )
    if name in RESERVED_NAMES:
        meaning = "time" if name == "t" else "an operator"
        raise refusal(f"the name {name!r} is reserved for {meaning}. Choose another.")
    if len(name) > limits.NAME_LENGTH:
        raise refusal(f"a name has at most {limits.NAME_LENGTH} characters. Shorten it.")
    return str(name)


def name_of(symbol: str) -> str:
    """An SBML id, as a job writes it."""
    return f"sbml.{symbol}" if symbol in RESERVED_NAMES else symbol


def _check_reference(name: Any) -> str:
    is_imported = isinstance(name, str) and len(name) <= 2 * limits.NAME_LENGTH
    if is_imported and (entry := _ENTRY.fullmatch(name)):
        return f"{_check_name(entry[1])}[{', '.join(str(int(n)) for n in entry[2].split(','))}]"
    return name if is_imported and _IMPORTED_NAME.fullmatch(name) else _check_name(name)


def _check_expression(value: Any) -> float | str:
    if isinstance(value, str):
        return value
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        hint = " Members' values go in ensemble." if isinstance(value, list | np.ndarray) else ""
        raise refusal(f"expected a number or an expression, not {quote(value)}.{hint}")
    try:
        if math.isfinite(number := float(value)):
            return number
    except OverflowError:
        pass
    raise refusal("this number is not finite in float64. Give a finite one.")


def _refuse_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise refusal(f"expected a number, not {str(value).lower()}.")
    return value


def _listed(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        raise refusal("a set has no order, and the result's axes need one. Give a list.")
    return [value] if isinstance(value, str) else value


def _refuse_repeats(names: list[str]) -> list[str]:
    seen = set()
    for name in names:
        if name in seen:
            raise refusal(f"{name!r} is listed twice. Keep one.")
        seen.add(name)
    return names


def chosen_by(validate: Callable[[Any], Any]) -> BeforeValidator:
    """Mark a union whose branch `validate` picks, so that an error speaks of that branch only."""
    return BeforeValidator(lambda value: None if value is None else validate(value))


Name = Annotated[str, BeforeValidator(_check_name)]
Reference = Annotated[str, BeforeValidator(_check_reference)]
"""A name or an entry such as `W[0, 1]`. An SBML model also has `reaction.name` and `amount(S)`."""
_AS_NAMES = BeforeValidator(_listed), AfterValidator(_refuse_repeats)
Names = Annotated[list[Reference], Field(min_length=1, max_length=limits.NAMES), *_AS_NAMES]
NamesOrNone = Annotated[list[Reference], Field(max_length=limits.NAMES), *_AS_NAMES]
FilePath = Annotated[
    str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)
]
Expression = Annotated[
    float | str, PlainValidator(_check_expression, json_schema_input_type=float | str)
]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_truth_value)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_refuse_truth_value)]
_whole = BeforeValidator(_refuse_truth_value)
MemberCount = Annotated[int, Field(ge=1, le=limits.MEMBERS), _whole]
Length = Annotated[int, Field(ge=1, le=limits.ARRAY_ENTRIES), _whole]
SaveCount = Annotated[int, Field(ge=2, le=limits.SAVE_TIMES), _whole]
StepCount = Annotated[int, Field(ge=1, le=limits.STEPS), _whole]
Seed = Annotated[int, Field(ge=0, lt=2**63), _whole]
