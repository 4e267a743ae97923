"""`sensemble run`."""

from typing import Annotated

import typer

from . import options
from .options import Description, JobFile, Name, Out, Plot, Readers, Server, Tags
from .output import Delivery


def run(
    job: JobFile,
    out: Out = None,
    plot: Plot = None,
    server: Server = None,
    name: Name = None,
    description: Description = None,
    tags: Tags = None,
    share: Readers = None,
    store: Annotated[bool, typer.Option(help="Whether a server records the job.")] = True,
) -> None:
    """Run a job, here or on a server, and show its result."""
    delivery, given = Delivery(out, plot, job), options.read_job(job)
    given = options.captioned(given, name=name, description=description, tags=tags, share=share)
    delivery.run(given, server, store)
