"""From a request's body to a committed job. Whatever can be refused is refused here."""

import hashlib
import json
from typing import Any

from numpy.typing import NDArray

from sensemble_solvers import devices
from sensemble_solvers.analyses import analysis_of, lower
from sensemble_solvers.errors import JobError, SensembleError, format_bytes
from sensemble_solvers.execution import require_room
from sensemble_solvers.formats.job_file import parse_job_bytes, parse_json
from sensemble_solvers.lowering import Task
from sensemble_solvers.routing import Plan, make_plan
from sensemble_solvers.spec import Job
from sensemble_solvers.spec.caption import checked_caption

from ..faults import Fault
from ..logs import log
from ..store.captions import BLANK
from ..store.jobs import JobRow, NewJob
from .service import Service

_MOST_YAML_BYTES = 4_000_000


def admit(
    service: Service,
    owner: str,
    key: str | None,
    body: bytes,
    is_json: bool,
    is_passing: bool = False,
) -> JobRow:
    settings, jobs = service.settings, service.store.jobs
    digest = hashlib.sha256(body).hexdigest()
    try:
        new = _check(service, owner, body, is_json, is_passing)
    except SensembleError:
        # A repeated request still finds its job, though the tensors that it used are gone.
        if key and (earlier := jobs.replay(owner, key, digest)):
            return earlier
        raise
    row = jobs.add(owner, key, digest, new, settings.max_queued_jobs, settings.max_stored_bytes)
    service.job_added(row)
    log("job accepted", job=row.id, owner=owner, members=row.members)
    return row


def plan(service: Service, owner: str, body: bytes, is_json: bool) -> dict[str, Any]:
    task, tensors = _lower(service, owner, _parse(body, is_json)[0])
    return _plan(service, task, tensors, is_thorough=True).document(task)


def _check(service: Service, owner: str, body: bytes, is_json: bool, is_passing: bool) -> NewJob:
    document, spec = _parse(body, is_json)
    task, tensors = _lower(service, owner, document)
    found = _plan(service, task, tensors, is_thorough=False)
    place, *others = (option.place for option in found.options)
    analysis = analysis_of(task)
    if is_passing:
        _require_passable(task, service.settings.max_unstored_bytes)
    fallbacks = others if task.job.solver.engine == "auto" else []
    return NewJob(
        spec,
        place.engine,
        place.device,
        task.members.size,
        analysis.member_bytes,
        analysis.result_bytes + analysis.whole_bytes(task.job.keep or ()),
        task.job.solver.timeout,
        list(tensors),
        {
            "reasons": found.reasons,
            "fallbacks": fallbacks,
            "failures": [],
            "tensors": list(tensors),
            "kind": task.kind,
            "states": task.problem.state_count,
            "is_one_chunk": analysis.is_one_span,
        },
        BLANK.copy() if is_passing else {name: getattr(task.given, name) for name in BLANK},
        None if spec is body or is_passing else body,
        is_passing,
    )


def _require_passable(task: Task, limit: int) -> None:
    if task.job.keep:
        raise JobError("keep", "with store=false nothing is kept. Leave one of the two out.")
    if (size := analysis_of(task).result_bytes) > limit:
        raise Fault(
            "too_large",
            f"The result would take {format_bytes(size)}, and with store=false the limit is"
            f" {format_bytes(limit)} (SENSEMBLE_MAX_UNSTORED_BYTES). Let the job be stored.",
        )


def _lower(service: Service, owner: str, document: Any) -> tuple[Task, dict[str, str]]:
    """With the device of each tensor."""
    settings = service.settings
    _require_shallow(document, settings.max_nesting)
    tensors = _OwnTensors(service, owner)
    task = lower(Job.model_validate(document), tensors)
    if task.members.size > settings.max_members:
        raise JobError(
            "ensemble",
            f"it has {task.members.size:,} members and this server's limit is"
            f" {settings.max_members:,}. Split the job.",
        )
    require_room(task, settings.max_result_bytes, "this server's limit")
    return task, tensors.devices


def _plan(service: Service, task: Task, tensors: dict[str, str], is_thorough: bool) -> Plan:
    workers, pin = service.workers, _pin(task, tensors)
    holders = workers.holders_of(tensors, pin[1]) if pin else []
    return make_plan(task, workers.inventory(), workers.experience(), pin, holders, is_thorough)


def caption_changes(body: bytes) -> dict[str, Any]:
    return checked_caption(_parse(body, False)[0])


def _parse(body: bytes, is_json: bool) -> tuple[Any, bytes]:
    """The job, and the JSON that is stored for it."""
    try:
        return parse_json(body, "job"), body
    except json.JSONDecodeError as error:
        if is_json or len(body) > _MOST_YAML_BYTES:
            place = f"line {error.lineno}, column {error.colno}"
            reason = f"it is not JSON: {error.msg} at {place}. Send YAML as application/yaml."
            raise JobError("job", reason) from None
    document = parse_job_bytes(body, "job")
    return document, json.dumps(document).encode()


def _require_shallow(document: Any, limit: int) -> None:
    level = [document]
    for _ in range(limit + 1):
        if not (level := [value for value in level if isinstance(value, dict | list)]):
            return
        level = [
            v for inner in level for v in (inner.values() if isinstance(inner, dict) else inner)
        ]
    raise JobError("job", f"it nests more than {limit} levels deep. Flatten it.")


class _OwnTensors:
    """Finds the owner's tensors, and notes the device of each."""

    def __init__(self, service: Service, owner: str) -> None:
        self._store, self._owner = service.store, owner
        self.devices: dict[str, str] = {}

    def __call__(self, tensor_id: str) -> NDArray[Any]:
        self.devices[tensor_id] = self._store.tensors.get(self._owner, tensor_id).device
        return self._store.files.read_tensor(tensor_id, verify=False)


def _pin(task: Task, tensors: dict[str, str]) -> tuple[str, str] | None:
    """A job follows its tensors that are on an accelerator."""
    device, holder, pin = devices.canonical(task.job.solver.device), "the job asks for", None
    for tensor_id, place in tensors.items():
        if not devices.is_host(place):
            if device not in ("auto", place):
                raise JobError(
                    "solver.device",
                    f"{holder} {device}, but tensor {tensor_id} is on {place}. Keep a job's"
                    " tensors on one device, and leave solver.device on auto.",
                )
            device, holder = place, f"tensor {tensor_id} is on"
            pin = pin or (f"tensor {tensor_id}", place)
    return pin


def require_device(service: Service, device: str) -> None:
    if not devices.is_host(device):
        known = {name: None for info in service.workers.engines() for name in info.devices}
        if device not in known:
            detail = f"device: there is no {device} here. Choose from {', '.join(known)}."
            raise Fault("invalid_request", detail)
