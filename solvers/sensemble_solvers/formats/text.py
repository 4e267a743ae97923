"""A user's file, as bytes or as text."""

import codecs
import os
from pathlib import Path

from .. import limits
from ..errors import JobError, format_bytes, quote

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: str | os.PathLike[str], field: str, what: str = "the file") -> bytes:
    name = os.fspath(path)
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


def decode(content: bytes, field: str, legacy: str | None = None) -> str:
    """UTF-8, UTF-16 or UTF-32; or else the encoding `legacy`."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in content[:2]:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        if legacy is None:
            line = content.count(b"\n", 0, error.start) + 1
            raise JobError(field, f"line {line} is not UTF-8. Save the file as UTF-8.") from None
        text = content.decode(legacy, errors="replace")
    return text.replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")
