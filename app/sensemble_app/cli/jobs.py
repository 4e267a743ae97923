"""`sensemble jobs`: your jobs on a server."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

import sensemble
from sensemble_solvers.reports.layout import printable, table

from ..faults import UsageError
from .options import Description, Json, Name, Out, Plot, Readers, Server, Tags, captioned
from .output import Delivery

app = typer.Typer(
    help="Submit, find, fetch, share and delete jobs on a server (default: SENSEMBLE_SERVER).",
    no_args_is_help=True,
    rich_markup_mode=None,
)
JobId = Annotated[str, typer.Argument(metavar="ID")]
State = Annotated[str | None, typer.Option(help="queued, running, succeeded, failed or cancelled.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to show, newest first.")]


@app.command()
def submit(
    job: Path,
    server: Server = None,
    name: Name = None,
    description: Description = None,
    tags: Tags = None,
    share: Readers = None,
) -> None:
    """Queue a job file, and print the job's id."""
    given = captioned(job, name=name, description=description, tags=tags, share=share)
    with sensemble.Client(server) as client:
        print(client.submit(given).id)


@app.command("list")
def list_jobs(
    server: Server = None,
    state: State = None,
    limit: Limit = 20,
    as_json: Json = False,
    tags: Tags = None,
    name: Annotated[str | None, typer.Option(help="A part of the name.")] = None,
    since: Annotated[str | None, typer.Option(help="As 2026-03-01 or 2026-03-01T14:30.")] = None,
    owner: Annotated[str | None, typer.Option(help="Whose jobs.")] = None,
) -> None:
    """List your jobs, and those shared with you."""
    try:
        moment = datetime.fromisoformat(since) if since else None
    except ValueError:
        raise UsageError("--since: write it as 2026-03-01 or 2026-03-01T14:30.") from None
    moment = moment and moment.replace(tzinfo=moment.tzinfo or UTC)
    with sensemble.Client(server) as client:
        found = client.jobs(
            state=state, limit=limit, tag=tags, name=name, since=moment, owner=owner
        )
    show_jobs([job.info for job in found], as_json, any(job.info.get("share") for job in found))


@app.command()
def update(
    job_id: JobId,
    server: Server = None,
    name: Name = None,
    description: Description = None,
    tags: Tags = None,
    share: Readers = None,
) -> None:
    """Replace a job's name, description, tags or readers. An empty value clears one."""
    given: dict[str, Any] = {"name": name, "description": description, "tags": tags, "share": share}
    changes = {
        field: [*filter(None, value)] if isinstance(value, list) else value or None
        for field, value in given.items()
        if value is not None
    }
    if not changes:
        raise UsageError("Nothing would change. Give --name, --description, --tag or --share.")
    with sensemble.Client(server) as client:
        job = client.job(job_id).update(**changes)  # type: ignore[arg-type]
    show_jobs([job.info], False, False)
    print(f"Shared with: {', '.join(job.info['share']) or 'nobody'}.")


@app.command()
def spec(job_id: JobId, server: Server = None) -> None:
    """Print a job as it was sent, in JSON."""
    with sensemble.Client(server) as client:
        print(json.dumps(client.job(job_id).spec(), indent=2))


@app.command()
def fetch(job_id: JobId, server: Server = None, out: Out = None, plot: Plot = None) -> None:
    """Wait for a job, and show its result."""
    delivery = Delivery(out, plot)
    with sensemble.Client(server) as client:
        delivery.deliver(client.job(job_id).result(progress=True))


@app.command()
def cancel(job_id: JobId, server: Server = None) -> None:
    """Cancel a job, and print its state."""
    with sensemble.Client(server) as client:
        print(client.job(job_id).cancel().state)


@app.command()
def delete(job_id: JobId, server: Server = None) -> None:
    """Delete a job that has ended, with its result."""
    with sensemble.Client(server) as client:
        client.job(job_id).delete()


def show_jobs(jobs: list[dict[str, Any]], as_json: bool, with_owners: bool) -> None:
    if as_json:
        print(json.dumps(jobs, indent=2))
        return
    used = {field for job in jobs for field, value in job.items() if value}
    rows = [
        {
            "id": job["id"],
            **({"owner": job["owner"]} if with_owners else {}),
            "state": job["error"]["code"] if job["state"] == "failed" else job["state"],
            "members": f"{job['members_done']:,} of {job['members']:,}",
            "created (UTC)": job["created_at"][:19].replace("T", " "),
        }
        | {field: _text(job.get(field)) for field in ("name", "tags") if field in used}
        for job in jobs
    ]
    print(
        "\n".join(table([list(rows[0]), *(list(r.values()) for r in rows)])) if rows else "No jobs."
    )


def _text(value: str | list[str] | None) -> str:
    return printable(", ".join(value) if isinstance(value, list) else value or "")
