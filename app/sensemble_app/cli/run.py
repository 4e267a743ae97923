"""`sensemble run`."""

import sensemble

from .options import JobFile, Out, Server, read_job
from .output import check_destination, deliver


def run(job: JobFile, out: Out = None, server: Server = None) -> None:
    """Run a job, here or on a server, and show its result."""
    check_destination(out, job)
    if server:
        with sensemble.Client(server) as client:
            deliver(client.run(read_job(job), progress=True), out)
    else:
        deliver(sensemble.run(read_job(job), progress=True), out)
