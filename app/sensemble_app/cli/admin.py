"""`sensemble admin`: an operator's view of a store, whether or not a server is running."""

import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sensemble_solvers.errors import format_bytes
from sensemble_solvers.reports.layout import table

from ..faults import UsageError
from .jobs import JobId, Limit, State, show_jobs
from .options import DataDir, Json

if TYPE_CHECKING:
    from ..store.store import Store

app = typer.Typer(
    help="Manage a server's store, as its operator.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_COUNTS = ("queued", "running", "succeeded", "failed", "cancelled", "tensors")


def _open(data_dir: Path | None) -> "closing[Store]":
    from ..settings import Settings
    from ..store.store import Store

    settings = Settings.load(data_dir=data_dir)
    if not settings.database_url:
        _require_sqlite(settings.data_dir)
    return closing(Store.of(settings))


def _require_sqlite(folder: Path) -> None:
    from ..store.store import DATABASE_FILE

    if not (folder / DATABASE_FILE).is_file():
        raise UsageError(
            f"There is no store on SQLite in {folder}. Give the server's --data-dir, and its"
            " SENSEMBLE_DATABASE_URL if it has one."
        )


@app.command()
def usage(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show each owner's jobs, tensors and stored bytes."""
    from ..store import upkeep

    with _open(data_dir) as store:
        owners = {owner: dict.fromkeys(_COUNTS, 0) | n for owner, n in upkeep.usage(store).items()}
    rows = [
        [owner, *(f"{counts[key]:,}" for key in _COUNTS), format_bytes(counts["stored_bytes"])]
        for owner, counts in owners.items()
    ]
    lines = table([["owner", *_COUNTS, "stored"], *rows], ">")
    print(json.dumps(owners, indent=2) if as_json else "\n".join(lines))


@app.command()
def jobs(
    data_dir: DataDir = None, state: State = None, limit: Limit = 20, as_json: Json = False
) -> None:
    """List every owner's jobs."""
    from ..api.schemas import JobStatus
    from ..store.captions import Search

    if state not in (None, *_COUNTS[:-1]):
        raise UsageError(f"--state: choose from {', '.join(_COUNTS[:-1])}.")
    with _open(data_dir) as store:
        rows = store.jobs.page(Search(state=state), None, limit)
    show_jobs([JobStatus.of(row).model_dump(mode="json") for row in rows], as_json, True)


@app.command()
def cancel(job_id: JobId, data_dir: DataDir = None) -> None:
    """Cancel any owner's job, and print its state."""
    with _open(data_dir) as store:
        store.jobs.cancel(None, job_id)
        print(store.jobs.get(None, job_id).state)


@app.command()
def prune(
    data_dir: DataDir = None,
    job_days: Annotated[
        float | None, typer.Option(min=0, help="Expire jobs that ended this many days ago.")
    ] = None,
    tensor_days: Annotated[
        float | None, typer.Option(min=0, help="Expire tensors unused for this many days.")
    ] = None,
) -> None:
    """Expire old jobs and tensors, and remove files that a crash left behind."""
    from ..store import upkeep

    with _open(data_dir) as store:
        expired = upkeep.prune(store, job_days, tensor_days)
        upkeep.sweep(store)
    print(f"Expired {expired[0]:,} jobs and {expired[1]:,} tensors.")
    if job_days is None and tensor_days is None:
        print("No age was given. To make room, add --job-days or --tensor-days; 0 means all.")


@app.command()
def backup(
    target: Annotated[Path, typer.Argument(help="A new folder.")], data_dir: DataDir = None
) -> None:
    """Copy the records and the files. To restore, serve the copy with --data-dir."""
    from ..store.copying import back_up

    with _open(data_dir) as store:
        back_up(store, target)
    print(f"Backed up to {target}.")


@app.command()
def transfer(data_dir: DataDir = None) -> None:
    """Move a stopped server's records from SQLite to SENSEMBLE_DATABASE_URL."""
    from ..settings import Settings
    from ..store import copying

    settings = Settings.load(data_dir=data_dir)
    if not settings.database_url:
        raise UsageError("SENSEMBLE_DATABASE_URL: it is not set. Name a new PostgreSQL database.")
    _require_sqlite(settings.data_dir)
    old = copying.transfer(settings.data_dir, settings.database_url, settings.results_url)
    print(f"The records are in PostgreSQL. SQLite's file is now {old}.")
