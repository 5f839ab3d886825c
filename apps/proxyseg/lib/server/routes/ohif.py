"""The OHIF that MONAI Label bundles, with our configuration and our mode beside it."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import monailabel
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

BUNDLE = Path(monailabel.__file__).parent / "endpoints" / "static" / "ohif"
OURS = Path(__file__).parents[1] / "viewer"
PAGE, STYLES = "index.html", "app.bundle.css"
_FOLDERS = (StaticFiles(directory=OURS), StaticFiles(directory=BUNDLE))


@router.get("/ohif/{path:path}")
async def ohif(request: Request, path: str) -> Response:
    if path == STYLES:
        return Response(_without_fonts(path), media_type="text/css")
    for folder in _FOLDERS if path not in ("", PAGE) else ():
        with suppress(HTTPException):
            reply = await folder.get_response(path, request.scope)
            # After an upgrade, a browser must not go on with the scripts that it has.
            reply.headers["cache-control"] = "no-cache"
            return reply
    return HTMLResponse(_without_fonts(PAGE))


@cache
def _without_fonts(name: str) -> str:
    """It would ask Google for them."""
    return re.sub(
        r'<link [^>]*href="https:[^>]*>|@import url\(.?https:[^)]*\);', "", (BUNDLE / name).read_text("utf-8")
    )
