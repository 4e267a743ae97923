"""Options that several commands take."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import sensemble
from sensemble._jobs import as_job
from sensemble_solvers import limits
from sensemble_solvers.formats.job_file import parse_job_bytes
from sensemble_solvers.spec.caption import checked_caption

JobFile = Annotated[Path, typer.Argument(help="A YAML or JSON job file, or - for standard input.")]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The server. Its key comes from SENSEMBLE_API_KEY."),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", "-o", metavar="FILE", help="Save as .npz, .json, .parquet or .csv."),
]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the result as .png, .svg or .pdf.")
]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where jobs and tensors are kept. Default: your data folder."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


Name = Annotated[str | None, typer.Option(help="What to call the job on the server.")]
Description = Annotated[str | None, typer.Option(help="Any text about the job.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="A tag. Repeat it for more.")]
Readers = Annotated[
    list[str] | None,
    typer.Option("--share", metavar="OWNER", help="Who else may read it. Repeat it for more."),
]


def captioned(job: Path | sensemble.Job, **fields: Any) -> Path | sensemble.Job:
    """The flags replace the file's name and description, and add to its tags and readers."""
    if not (given := {name: value for name, value in fields.items() if value}):
        return job
    job = as_job(job)
    given |= {name: getattr(job, name) + given[name] for name in ("tags", "share") if name in given}
    return job.model_copy(update=checked_caption(given))


def read_job(job: Path) -> Path | sensemble.Job:
    if str(job) != "-":
        return job
    content = sys.stdin.buffer.read(limits.FILE_BYTES + 1)
    return sensemble.Job.model_validate(parse_job_bytes(content, "standard input"))
