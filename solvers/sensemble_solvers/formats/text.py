"""A user's file, as bytes or as text."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PureWindowsPath

from .. import limits
from ..errors import JobError, format_bytes, quote


class _Attachments:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files, self._paths = files, dict[str, PureWindowsPath]()

    def read(self, name: str, field: str) -> bytes:
        path = PureWindowsPath(name)  # It takes either slash.
        if path.name not in self._files:
            raise JobError(field, f"no file {quote(path.name)} is attached. Add it.")
        if self._paths.setdefault(path.name, path) != path:
            reason = (
                f"files in two folders are called {quote(path.name)}, and only one can be attached."
            )
            raise JobError(field, f"{reason} Rename the other.")
        return self._files[path.name]


_attached = ContextVar[_Attachments | None]("attached", default=None)


@contextmanager
def only_these_files(files: Mapping[str, bytes]) -> Iterator[None]:
    """Within, a path stands for the one of these that has its last part, and no disk is read."""
    token = _attached.set(_Attachments(files))
    try:
        yield
    finally:
        _attached.reset(token)


def may_read_disk() -> bool:
    return _attached.get() is None


def read_bytes(path: str | os.PathLike[str], field: str, what: str = "the file") -> bytes:
    name = os.fspath(path)
    if attached := _attached.get():
        return attached.read(name, field)
    try:
        with Path(name).expanduser().open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise JobError(field, f"cannot read {what} {quote(name[-50:])}: {cause}.") from None
    require_size(content, field or name)
    return content


def require_size(content: bytes, field: str) -> None:
    if len(content) > limits.FILE_BYTES:
        limit = format_bytes(limits.FILE_BYTES)
        raise JobError(field, f"it is over the limit of {limit}. Pass large arrays from Python.")


def text_of(content: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """By default UTF-8, UTF-16 or UTF-32, which the standard library tells apart."""
    text = content.decode(encoding or json.detect_encoding(content), errors)
    return text.replace("\N{NO-BREAK SPACE}", " ").removeprefix("\ufeff").rstrip("\x1a")


def decode(content: bytes, field: str, legacy: str | None = None) -> str:
    """Unicode, or else the encoding `legacy`."""
    try:
        return text_of(content)
    except UnicodeDecodeError as error:
        if legacy is None:
            line = content.count(b"\n", 0, error.start) + 1
            raise JobError(field, f"line {line} is not UTF-8. Save the file as UTF-8.") from None
        return text_of(content, legacy, "replace")
