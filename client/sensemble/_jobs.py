"""The forms in which a caller can give a job."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sensemble_solvers.spec import Job

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]
_HERE = Path()


def as_job(job: JobLike) -> Job:
    """With the files that it names read in: from its own file's folder, or else the current one."""
    return read_job(*parsed(job))[0]


def parsed(job: JobLike) -> tuple[Any, Path]:
    """The job's fields, not yet checked, and the folder that its paths start from."""
    if not isinstance(job, str | os.PathLike):
        return job, _HERE
    from sensemble_solvers.formats.job_file import parse_job_bytes, read_job_file

    if isinstance(job, str) and ("\n" in job or job.lstrip().startswith("{")):
        return parse_job_bytes(job.encode(errors="replace"), "job"), _HERE
    return read_job_file(job), Path(job).expanduser().parent


def read_job(fields: Any, folder: Path, records_file: bytes | None = None) -> tuple[Job, bool]:
    """The checked job, and whether it read any file but the one whose content is given."""
    checked = fields if isinstance(fields, Job) else Job.model_validate(fields)
    if not checked.links:
        return checked, False
    from sensemble_solvers.formats.linked_files import read_linked_files, with_records_from

    if records_file is not None and checked.links == ["records.file"]:
        return with_records_from(checked, folder, records_file), False
    return read_linked_files(checked, folder), True
