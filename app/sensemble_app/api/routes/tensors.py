"""Routes for tensors."""

import json
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Query, Request, Response

from sensemble_solvers import devices
from sensemble_solvers.formats.results import Npy

from ...store.ids import new_id
from ...store.tensors import TensorRow, tensor_record
from ..admission import require_device
from ..bodies import IdempotencyKey, pieces_of, too_large
from ..delivery.streams import respond_with
from ..npy import LONGEST_HEADER, NpyStream
from ..openapi import BINARY, TENSOR_BODY
from ..problems import documented
from ..schemas import Page, TensorInfo
from ..service import Owner, Service, TheService

_FINDING = ("not_found", "expired")
_BYTES_AT_ONCE = 1 << 20
_STALLED_SECONDS = 60

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])


@router.post(
    "",
    status_code=201,
    responses=documented(
        "invalid_tensor", "idempotency_key_reused", "too_large", "storage_limit", "disk_full"
    ),
    openapi_extra=TENSOR_BODY,
)
async def upload_tensor(
    request: Request,
    service: TheService,
    owner: Owner,
    key: IdempotencyKey = None,
    device: Annotated[
        str, Query(pattern=r"^(cpu|gpu|cuda|tpu)(:[0-9]{1,4})?$", description="Where it lives.")
    ] = devices.HOST,
    expires_in: Annotated[
        float | None, Query(gt=0, le=1e9, description="Seconds without use until it expires.")
    ] = None,
) -> TensorInfo:
    """Store an array once, for any number of jobs."""
    limit = service.settings.max_tensor_bytes
    refusal = too_large(limit, "MAX_TENSOR_BYTES", "Split the array.")
    body = pieces_of(request, limit + LONGEST_HEADER, refusal)

    def receive() -> TensorRow:
        place = devices.canonical(device)
        require_device(service, place)
        stream = NpyStream(partial(anyio.from_thread.run, _next_megabyte, body))
        if stream.stored_bytes > limit:
            raise refusal
        return _store(
            service, owner, stream, place, {"idempotency_key": key, "idle_limit": expires_in}
        )

    # With a thread of its own, a slow upload takes none from other requests.
    row = await anyio.to_thread.run_sync(receive, limiter=anyio.CapacityLimiter(1))
    return TensorInfo.model_validate(row)


async def _next_megabyte(body: AsyncIterator[bytes]) -> bytes | None:
    gathered = bytearray()
    while len(gathered) < _BYTES_AT_ONCE:
        piece = None
        with anyio.move_on_after(_STALLED_SECONDS):
            piece = await anext(body, None)
        if piece is None:
            break
        gathered += piece
    return bytes(gathered) or None


def _store(
    service: Service, owner: str, stream: NpyStream, device: str, more: dict[str, Any]
) -> TensorRow:
    store, limit = service.store, service.settings.max_stored_bytes
    store.tensors.require_room(owner, more["idempotency_key"], stream.stored_bytes, limit)
    tensor_id = new_id()
    entry = store.files.write_tensor(
        tensor_id, stream.shape, stream.dtype, stream.pieces(), stream.order
    )
    record = tensor_record(tensor_id, owner, device, stream.shape, stream.dtype.name)
    return store.tensors.add(record | more | {"digest": json.dumps([entry, device])}, limit)


@router.get("", responses=documented())
def list_tensors(
    service: TheService,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9a-f]{32}$")] = None,
) -> Page[TensorInfo]:
    """Your tensors. Pass a page's `next` as `cursor`."""
    rows = service.store.tensors.page(owner, cursor or "", limit + 1)
    following = rows[limit - 1].id if len(rows) > limit else None
    return Page(items=[TensorInfo.model_validate(row) for row in rows[:limit]], next=following)


@router.get("/{tensor_id}", responses=documented(*_FINDING))
def get_tensor(tensor_id: str, service: TheService, owner: Owner) -> TensorInfo:
    return TensorInfo.model_validate(service.store.tensors.get(owner, tensor_id))


@router.delete("/{tensor_id}", status_code=204, responses=documented(*_FINDING, "in_use"))
def delete_tensor(tensor_id: str, service: TheService, owner: Owner) -> None:
    service.store.tensors.remove(owner, tensor_id)


@router.get(
    "/{tensor_id}/data",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": BINARY}}}
    | documented(*_FINDING, "lost"),
)
def download_tensor(tensor_id: str, service: TheService, owner: Owner) -> Response:
    """The array, as a `.npy` file."""
    row = service.store.tensors.get(owner, tensor_id)
    array = service.store.files.read_tensor(row.id)
    headers = {"Content-Disposition": f'attachment; filename="{row.id}.npy"'}
    return respond_with(Npy(array).pieces(), "application/octet-stream", headers)
