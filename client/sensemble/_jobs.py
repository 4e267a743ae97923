"""The forms in which a caller can give a job."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sensemble_solvers.spec import Job

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]


def as_job(job: JobLike) -> Job:
    """With the files that it names read in: from its own file's folder, or else the current one."""
    return read_job(job)[0]


def read_job(job: JobLike) -> tuple[Job, bool]:
    """As `as_job`, and whether it named any file."""
    folder = None
    if isinstance(job, str | os.PathLike):
        from sensemble_solvers.formats.job_file import parse_job_bytes, read_job_file

        if isinstance(job, str) and ("\n" in job or job.lstrip().startswith("{")):
            job = parse_job_bytes(job.encode(errors="replace"), "job")
        else:
            job, folder = read_job_file(job), Path(job).expanduser().parent
    checked = job if isinstance(job, Job) else Job.model_validate(job)
    if not checked.links:
        return checked, False
    from sensemble_solvers.formats.linked_files import read_linked_files

    return read_linked_files(checked, folder or Path()), True
