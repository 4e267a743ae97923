"""A problem's YAML file, and the files that it names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import JobError, quote
from ..job_file import parse_job_bytes
from ..sbml.document import read_sbml
from ..text import decode, read_bytes

FIELD = "petab"
_TABLES = ("parameter", "condition", "measurement", "observable", "experiment", "mapping")


class Index(NamedTuple):
    version: int
    model: str
    tables: dict[str, list[str]]


def read_index(text: str) -> Index:
    document = parse_job_bytes(text.encode(errors="replace"), FIELD)
    try:
        version = int(str(document["format_version"]).partition(".")[0])
        (parts,) = document.get("problems", [document])
        listed = {
            kind: _listed(parts.get(f"{kind}_files") or document.get(f"{kind}_file"))
            for kind in _TABLES
        }
        models = (parts.get("model_files") or {}).values()
        (model,) = _listed(parts.get("sbml_files") or [each["location"] for each in models])
        languages = {each.get("language", "sbml") for each in models} - {"sbml"}
        needed = [n for n, e in (document.get("extensions") or {}).items() if e.get("required", 1)]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise JobError(
            FIELD,
            "this is not the YAML file of one problem with one model. It needs format_version,"
            " and the names of its model and its tables.",
        ) from None
    if version not in (1, 2) or languages or needed:
        what = [*languages, *needed, f"format version {version}"][0]
        raise JobError(FIELD, f"{quote(what)} is not supported. Use version 1 or 2, with SBML.")
    return Index(version, model, listed)


def _listed(names: Any) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names or ())
    if not all(isinstance(name, str) for name in listed):
        raise TypeError
    return listed


def gather_files(path: Path) -> dict[str, str]:
    text = decode(read_bytes(path, FIELD), FIELD)
    index = read_index(text)
    files = {"problem.yaml": text, index.model: read_sbml(path.parent / index.model, FIELD)}
    for name in (name for names in index.tables.values() for name in names):
        files[name] = decode(read_bytes(path.parent / name, FIELD), FIELD, legacy="cp1252")
    return files


def index_name(files: Mapping[str, str]) -> str:
    candidates = [
        n for n in files if n.endswith((".yaml", ".yml")) and "format_version" in files[n]
    ]
    if len(candidates) != 1:
        reason = f"{len(candidates)} of them are a problem's YAML file. Give exactly one."
        raise JobError("petab.files", reason)
    return candidates[0]


def find_index(files: Mapping[str, str]) -> Index:
    """Only the given files are read, whatever the YAML names."""
    index = read_index(files[index_name(files)])
    for name in (index.model, *(name for names in index.tables.values() for name in names)):
        if name not in files:
            raise JobError("petab.files", f"the problem names {quote(name)}. Add its text.")
    return index
