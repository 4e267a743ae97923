"""From a job that came as SBML, PEtab or dosing records to a plain one."""

from ...errors import JobError
from ...spec import Job
from ..ensemble.members import Members
from .origin import Origin


def expand(
    job: Job, members: Members, dtype: str, is_fit: bool, kind: str
) -> tuple[Job, Members, Origin]:
    """Each form's module is loaded only for a job that has it. `kind` is the one that was given."""
    if links := job.links:
        raise JobError(
            links[0],
            "a server reads no path. Send the job with the SDK or the command line, which read its"
            " files, or put their content in the job.",
        )
    if job.petab:
        from .petab.expansion import expand_petab

        return expand_petab(job, members, dtype, is_fit)
    origin = Origin()
    if job.records:
        from .records import expand_records

        job, members, origin = expand_records(job, members, dtype, kind)
    if job.model.sbml_text is not None:
        from .sbml.expansion import expand_sbml

        job, members, origin = expand_sbml(job, members, origin)
    return job, members, origin
