"""Job files in YAML or JSON, read as a modeller means them.

In YAML 1.1, `no` and `on` are truth values, `1e-6` is text, `010` is eight and `1:30` is ninety.
A job has few truth values, so here words are text and numbers are decimal.
"""

import json
import os
import re
from typing import Any

import yaml

from .. import limits
from ..errors import JobError, quote
from .text import decode, read_bytes, require_size

_MOST_ALIASED = 5_000_000
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}")
_REAL = re.compile(r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?")
_TAB_IN_INDENT = re.compile(r"[ -]*\t")
_INDEX = re.compile(r"[\w)]\[")
_TEXT_FIELDS = ("name", "description", "tags", "share")
"""At the top of a job. There `007` and `1.10` stay as they are written."""
_NULLS = ("", "~", "null", "Null", "NULL")
_NOT_FINITE = {".nan": "nan", ".inf": "inf", "+.inf": "inf", "-.inf": "-inf"}
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_job_file(path: str | os.PathLike[str]) -> Any:
    return parse_job_bytes(read_bytes(path, "", "the job file"), os.fspath(path))


def parse_job_bytes(content: bytes, source: str) -> Any:
    """`source` names the content in messages."""
    require_size(content, source)
    text = decode(content, source)
    if text.lstrip().startswith("{"):
        try:
            return parse_json(text, source)
        except json.JSONDecodeError:
            pass  # YAML's flow style starts alike, and its parser reports the place.
    try:
        return _YamlReader(text, source).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        line = "".join(text.splitlines()[mark.line : mark.line + 1]) if mark else ""
        if _TAB_IN_INDENT.match(line):
            reason = f"{place}it is indented with a tab, which YAML forbids. Use spaces."
            raise JobError(source, reason) from None
        if mark and "flow" in (error.context or "") and _INDEX.match(line, max(mark.column - 1, 0)):
            reason = "inside [ ] or { }, a name or an expression with an index needs quotes"
            raise JobError(source, f'{place}{reason}. Write it as in ["W[0, 1]"].') from None
        raise JobError(
            source,
            f"{place}{error.problem}. Check the brackets and the indentation,"
            " and put an expression that has : or , in quotes.",
        ) from None
    except yaml.YAMLError:
        raise JobError(source, "it holds control characters. Save it as plain text.") from None


def parse_json(text: str | bytes, source: str) -> Any:
    """As `json.loads`, but a repeated key or endless nesting is refused."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise JobError(source, f"{quote(key)} is given twice. Keep one.")
            mapping[key] = value
        return mapping

    try:
        # Calls to Python let a server's other threads run while a long text is parsed.
        return json.loads(
            text,
            object_pairs_hook=unique,
            parse_float=lambda number: float(number),
            parse_int=lambda number: int(number),
        )
    except RecursionError:
        raise _too_deep(source) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise JobError(source, "it is not UTF-8, or has a number of thousands of digits.") from None


def _too_deep(source: str) -> JobError:
    return JobError(source, f"it nests more than {limits.FILE_DEPTH} levels deep. Flatten it.")


class _YamlReader:
    """Builds plain values from parser events, which keeps nesting and aliases within limits."""

    def __init__(self, text: str, source: str) -> None:
        self._events = yaml.parse(text, _Parser)
        self._source = source
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values_read = self._values_aliased = 0

    def document(self) -> Any:
        documents = [
            self._value(next(self._events), 0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        jobs = [document for document in documents if document is not None]
        if len(jobs) != 1:
            raise JobError(
                self._source, f"it holds {len(jobs)} jobs. Write one, with model and time."
            )
        return jobs[0]

    def _value(self, event: Any, depth: int, is_text: bool = False) -> Any:
        if depth > limits.FILE_DEPTH:
            raise _too_deep(self._source)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._values_read
        self._values_read += 1
        if isinstance(event, yaml.ScalarEvent):
            is_literal = event.style or (is_text and event.value not in _NULLS)
            value = event.value if is_literal else _plain(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(entry, depth + 1, is_text) for entry in self._entries()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values_read - before
        return value

    def _entries(self) -> Any:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        previous = None
        for event in self._entries():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be a plain name.")
            key = event.value
            value = self._value(next(self._events), depth, depth == 1 and key in _TEXT_FIELDS)
            if key in own:
                raise self._error(event, f"{quote(key)} is given twice. Keep one.")
            if value is None and _is_cut_short(previous, key):
                raise self._error(
                    event,
                    "inside { } a comma ends the value. Put an expression with commas in quotes,"
                    " and write decimals with a point.",
                )
            merged = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(part, dict) for part in merged):
                for part in merged:
                    inherited = part | inherited
            else:
                own[key] = previous = value
        return inherited | own

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias {quote(event.anchor)} has no anchor before it.")
        value, size = self._anchors[event.anchor]
        self._values_read += size
        self._values_aliased += size
        if self._values_aliased > _MOST_ALIASED:
            raise self._error(event, f"aliases repeat over {_MOST_ALIASED:,} values. Use fewer.")
        return value

    def _error(self, event: Any, reason: str) -> JobError:
        return JobError(self._source, f"line {event.start_mark.line + 1}: {reason}")


def _is_cut_short(previous: Any, key: str) -> bool:
    """Whether `key` looks like the rest of `previous`, as in `{x: max(a, b)}` or `{k: 0,5}`."""
    unclosed = isinstance(previous, str) and previous.count("(") > previous.count(")")
    return unclosed or (isinstance(previous, int) and key[:1].isdigit())


def _plain(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _REAL.fullmatch(text):
        return float(text.replace("_", ""))
    if special := _NOT_FINITE.get(text.lower()):
        return float(special)
    return None if text in _NULLS else text
