"""Saving a result where `--out` says."""

import os
from pathlib import Path

from sensemble import Result
from sensemble_solvers.errors import SensembleError, suggest
from sensemble_solvers.formats.atomic import atomic_file
from sensemble_solvers.formats.results import FORMATS, Source

from ..faults import UsageError
from .summary import summarise


def check_destination(path: Path | None, job_file: Path | None = None) -> None:
    """Before the job runs, so that a slip of the hand costs no result."""
    if path is None:
        return
    if path.suffix.lower().removeprefix(".") not in FORMATS:
        remedy = suggest(path.suffix, [f".{name}" for name in FORMATS])
        raise UsageError(f"--out: the ending of {path.name!r} names no format. {remedy}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UsageError(f"--out: cannot write {path}. Name a file in a folder that exists.")
    if job_file and path.resolve() == job_file.resolve():
        raise UsageError(f"--out: {path} is the job file itself. Choose another name.")


def deliver(result: Result, path: Path | None) -> None:
    """Save first: a reader that closes the pipe must not cost the file."""
    if path:
        try:
            with atomic_file(path.resolve()) as file:
                file.writelines(FORMATS[path.suffix.lower()[1:]].write(Source.of(result)))
        except OSError as error:
            raise SensembleError(f"--out: cannot write {path}: {error.strerror}.") from None
    print(summarise(result))
    print(f"\nSaved to {path}." if path else "\nTo save every array, add --out result.npz.")
