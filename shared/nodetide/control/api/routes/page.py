"""The web page's files. They hold no data, so they need no credential."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from nodetide.model.errors import NotFound

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in Path(__file__).parents[2].glob("dashboard/**/*") if path.suffix in _TYPES}

router = APIRouter(include_in_schema=False)


@router.get("/")
@router.get("/dashboard")
async def to_page() -> Response:
    return RedirectResponse("/dashboard/index.html")


@router.get("/dashboard/{name}")
async def page_file(name: str) -> Response:
    if name not in _FILES:
        raise NotFound("The page has no such file.")
    return Response(_FILES[name].read_bytes(), media_type=_TYPES[_FILES[name].suffix])
