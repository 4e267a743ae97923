"""`sensemble run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import sensemble
from sensemble_solvers import limits
from sensemble_solvers.formats.job_file import parse_job_bytes

from .options import Out, Server
from .output import check_destination, deliver


def run(
    job: Annotated[Path, typer.Argument(help="A YAML or JSON job file, or - for standard input.")],
    out: Out = None,
    server: Server = None,
) -> None:
    """Run a job, here or on a server, and show its result."""
    check_destination(out, job)
    given = job if str(job) != "-" else _from_standard_input()
    if server:
        with sensemble.Client(server) as client:
            deliver(client.run(given, progress=True), out)
    else:
        deliver(sensemble.run(given, progress=True), out)


def _from_standard_input() -> sensemble.Job:
    content = sys.stdin.buffer.read(limits.FILE_BYTES + 1)
    return sensemble.Job.model_validate(parse_job_bytes(content, "standard input"))
