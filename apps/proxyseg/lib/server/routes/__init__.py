"""Routes that take the place of MONAI Label's. They are synchronous, so they run off the event loop."""

import errno
import sqlite3
from typing import TYPE_CHECKING

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from proxyseg.lib.errors import ArchiveError, ConflictError, InputError, NotFoundError
from proxyseg.lib.server.guard import Guard
from proxyseg.lib.server.routes import dicomweb, general, inference, learning, login, ohif, storage, viewer

if TYPE_CHECKING:
    from proxyseg.lib.server.app import ProxySegApp

STATUSES = {NotFoundError: 404, ConflictError: 409, InputError: 400, ArchiveError: 503}


def install(server: FastAPI, app: "ProxySegApp") -> None:
    server.state.proxyseg = app
    server.state.throttle = login.Throttle()
    stock = len(server.router.routes)
    for module in (dicomweb, general, inference, learning, login, ohif, storage, viewer):
        server.include_router(module.router)
    # The first route that matches wins.
    server.router.routes[:] = server.router.routes[stock:] + server.router.routes[:stock]
    for kind in (*STATUSES, OSError, sqlite3.OperationalError):
        server.add_exception_handler(kind, _explain)
    origins = app.options.origins.replace(",", " ").split()
    server.middleware_stack = Guard(
        server.build_middleware_stack(), app.accounts, app.options.upload_limit_mb << 20, origins
    )


def _explain(request: Request, error: Exception) -> JSONResponse:
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return JSONResponse({"detail": str(error)}, status)
    cause = error.strerror if isinstance(error, OSError) else str(error)
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error)
    return JSONResponse(
        {"detail": f"The server's disk failed ({cause}). Nothing was saved or lost; try again."},
        507 if full else 500,
    )
