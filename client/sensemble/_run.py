"""Running a job on this machine, or planning to."""

from typing import Any

from sensemble_solvers import execution, reruns
from sensemble_solvers.result import Result

from ._isolated import run_isolated
from ._jobs import JobLike, as_job, parsed, read_job
from ._progress import Listener, listening


def run(job: JobLike, *, progress: bool | Listener = False) -> Result:
    """Run a job on this machine.

    Args:
        job: A `Job`, a dict, the path of a YAML or JSON file, or such a file's text.
        progress: True for a bar on standard error, or a function that is called several times a
            second with an object that has `phase`, `done` and `total`. If it raises, the job stops.

    Raises:
        JobError: The job is refused. Members that fail do not raise: read `result["status"]`.
        JobFailedError: The job ran past `solver.timeout`, or its engine failed.
    """
    fields, folder = parsed(job)
    request = reruns.take_apart(fields, folder)
    with listening(progress) as listener:
        if request and (result := execution.execute_again(request, listener)) is not None:
            return result
        checked, reads_files = read_job(fields, folder, request.records_file if request else None)
        return execution.execute(checked, listener, run_isolated, None if reads_files else request)


def plan(job: JobLike) -> dict[str, Any]:
    """Where `run` would solve a job, for how long, and why not elsewhere. Nothing is compiled.

    The keys are `route`, `members`, `estimate` and `alternatives`.
    """
    return execution.plan(as_job(job))
