"""The route for results."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from sensemble_solvers.formats import raw_result
from sensemble_solvers.formats.results import FORMATS, writer_for

from ...faults import Fault
from ..delivery import pictures
from ..delivery.stored import result_of, source_of
from ..delivery.streams import respond_with
from ..openapi import BINARY
from ..problems import documented
from ..schemas import ResultDocument
from ..service import Owner, TheService

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
_FILES = {kind.media_type: BINARY for name, kind in FORMATS.items() if name != "json"}
_FILES |= dict.fromkeys(pictures.MEDIA_TYPES.values(), BINARY)
_ToDraw = Annotated[str | None, Query(description="For a picture: names, separated by commas.")]


@router.get(
    "/{job_id}/result",
    responses={200: {"model": ResultDocument, "content": _FILES}}
    | documented("not_found", "not_finished", "no_result", "expired", "lost"),
)
def get_result(
    request: Request,
    job_id: str,
    service: TheService,
    owner: Owner,
    format: Literal["json", "npz", "parquet", "csv", "png", "svg"] = "json",
    arrays: Annotated[
        str | None,
        Query(
            description="Names, separated by commas. A picture shows one.", examples=["y,status"]
        ),
    ] = None,
    start: Annotated[int, Query(ge=0, description="The first member.")] = 0,
    stop: Annotated[int | None, Query(ge=1, description="The member after the last.")] = None,
    outputs: _ToDraw = None,
    parameters: _ToDraw = None,
    members: Annotated[
        str | None, Query(description="For a picture: positions.", examples=["0,4,10-19"])
    ] = None,
) -> Response:
    """The result, or some of its arrays for some of its members; or a picture of it."""
    row = service.store.jobs.get(owner, job_id)
    span = range(row.members)[start:stop]
    if format in pictures.MEDIA_TYPES:
        if len(span) < row.members:
            members = members or f"{start}-{max(span.stop - 1, start)}"
        choice = pictures.names_in(outputs), pictures.positions_in(members)
        result = result_of(service.store, row)
        with pictures.drawn(result, *choice, pictures.names_in(parameters), arrays) as figure:
            return pictures.as_response(figure, format)
    for name, given in (("outputs", outputs), ("parameters", parameters), ("members", members)):
        if given is not None:
            detail = f"{name}: only png and svg take it. Choose with arrays, start and stop."
            raise Fault("invalid_request", detail)
    kind = writer_for(preferred(request, format))
    headers = {"Content-Disposition": f'attachment; filename="{row.id}.{format}"'}
    pieces = kind.write(source_of(service.store, row, arrays, span))
    return respond_with(pieces, kind.media_type, None if format == "json" else headers)


def preferred(request: Request, kind: str) -> str:
    """The SDK asks for its own format beside one that every release has."""
    return "raw" if raw_result.MEDIA_TYPE in request.headers.get("accept", "") else kind
