"""Pydantic's findings, reworded to say where, what and what to do."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import JobError, quote, suggest

_MOST_REPORTED = 5
_EXPECTED = {
    "model_type": "a mapping of fields",
    "dict_type": "a mapping from names to values",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "float_type": "a number",
    "float_parsing": "a number",
    "finite_number": "a finite number",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "greater_than": "a number above {gt:,}",
    "greater_than_equal": "at least {ge:,}",
    "less_than_equal": "at most {le:,}",
}


def to_job_error(error: ValidationError) -> JobError:
    """The first fault is the error's field; the next few follow on lines of their own."""
    faults = [JobError(_field(found), _reason(found)) for found in error.errors()]
    lines = [faults[0].reason, *map(str, faults[1:_MOST_REPORTED])]
    if len(faults) > _MOST_REPORTED:
        lines.append(f"... and {len(faults) - _MOST_REPORTED:,} more.")
    return JobError(faults[0].field, "\n".join(lines))


def _field(found: ErrorDetails) -> str:
    path = ""
    for part in (*found["loc"], found.get("ctx", {}).get("key")):
        if isinstance(part, str) and part.isidentifier():
            path += f".{part[:200]}"
        elif part is not None and part != "[key]":
            path += f"[{quote(part)}]"
    return path.removeprefix(".") or "job"


def _reason(found: ErrorDetails) -> str:
    context = found.get("ctx", {})
    match found["type"]:
        case "refusal":
            return str(context["reason"])
        case kind if kind == "missing" or (kind == "model_type" and found["input"] is None):
            return "it is missing. Add it."
        case "literal_error":
            choices = re.findall(r"'(\w+)'", context["expected"])
            return f"unknown value {quote(found['input'])}. {suggest(found['input'], choices)}"
        case "too_short":
            return f"it has too few entries. Give at least {context['min_length']:,}."
        case "too_long":
            return f"it has too many entries. Give at most {context['max_length']:,}."
        case kind if kind in _EXPECTED:
            return f"expected {_EXPECTED[kind].format(**context)}, not {quote(found['input'])}."
    return f"{found['msg']}."
