"""The forms in which a caller can give a job."""

import os
from collections.abc import Mapping
from typing import Any

from sensemble_solvers.spec import Job

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]


def as_job(job: JobLike) -> Job:
    if isinstance(job, Job):
        return job
    if isinstance(job, str | os.PathLike):
        from sensemble_solvers.formats.job_file import parse_job_bytes, read_job_file

        if isinstance(job, str) and ("\n" in job or job.lstrip().startswith("{")):
            job = parse_job_bytes(job.encode(errors="replace"), "job")
        else:
            job = read_job_file(job)
    return Job.model_validate(job)
