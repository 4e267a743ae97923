"""Showing a result, and saving it where `--out` and `--plot` say."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import sensemble
from sensemble_solvers.errors import SensembleError, suggest
from sensemble_solvers.formats.atomic import atomic_file
from sensemble_solvers.formats.result_source import Source
from sensemble_solvers.formats.results import FORMATS
from sensemble_solvers.reports.layout import as_text
from sensemble_solvers.reports.summary import summary

from ..faults import UsageError

_PICTURES = ("png", "svg", "pdf")


@dataclass(frozen=True)
class Delivery:
    """Make it before the job runs, so that a slip of the hand costs no result."""

    out: Path | None
    plot: Path | None
    job_file: Path | None = None

    def __post_init__(self) -> None:
        self._check("--out", self.out, FORMATS)
        self._check("--plot", self.plot, _PICTURES)

    def _check(self, flag: str, path: Path | None, formats: Collection[str]) -> None:
        if path is None:
            return
        if path.suffix.lower().removeprefix(".") not in formats:
            remedy = suggest(path.suffix, [f".{name}" for name in formats])
            raise UsageError(f"{flag}: the ending of {path.name!r} names no format. {remedy}")
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise UsageError(f"{flag}: cannot write {path}. Name a file in a folder that exists.")
        if self.job_file and path.resolve() == self.job_file.resolve():
            raise UsageError(f"{flag}: {path} is the job file itself. Choose another name.")

    def run(
        self, job: Path | sensemble.Job, server: str | None, store: bool = True
    ) -> sensemble.Result:
        if not server:
            return self.deliver(sensemble.run(job, progress=True))
        with sensemble.Client(server) as client:
            return self.deliver(client.run(job, progress=True, store=store))

    def deliver(self, result: sensemble.Result) -> sensemble.Result:
        """Save first: a reader that closes the pipe must not cost the files."""
        flag, path = "--out", self.out
        try:
            if path:
                with atomic_file(path.resolve()) as file:
                    file.writelines(FORMATS[path.suffix.lower()[1:]].write(Source.of(result)))
            flag, path = "--plot", self.plot
            if path:
                result.plot(path)
        except OSError as error:
            raise SensembleError(f"{flag}: cannot write {path}: {error.strerror}.") from None
        saved = (
            f"Saved to {self.out}." if self.out else "To save every array, add --out result.npz."
        )
        print(as_text([*summary(result), saved + f" Drawn in {self.plot}." * bool(self.plot)]))
        return result
