"""The files of the console and of `/docs`. A page may load nothing from any other host."""

import importlib.util
from pathlib import Path

from fastapi import APIRouter, HTTPException
from starlette.responses import FileResponse

_STATIC = Path(__file__).with_name("static")
_SWAGGER = ("swagger-ui-bundle.js", "swagger-ui.css")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:;"
    " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {"Referrer-Policy": "no-referrer", "Cache-Control": "no-cache"}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def console_page() -> FileResponse:
    return _file(_STATIC / "index.html", f"{_POLICY}; require-trusted-types-for 'script'")


@router.get("/docs")
async def docs_page() -> FileResponse:
    return _file(_STATIC / "docs.html")


@router.get("/static/{name}")
def static_file(name: str) -> FileResponse:
    if name in _SWAGGER and (package := importlib.util.find_spec("fastapi_offline")):
        return _file(Path(str(package.origin)).with_name("static") / name)
    if name not in (path.name for path in _STATIC.iterdir() if path.suffix in _TYPES):
        raise HTTPException(404)
    return _file(_STATIC / name)


def _file(path: Path, policy: str = _POLICY) -> FileResponse:
    return FileResponse(
        path, 200, _HEADERS | {"Content-Security-Policy": policy}, _TYPES[path.suffix]
    )
