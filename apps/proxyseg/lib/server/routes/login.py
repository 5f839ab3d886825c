"""Logging in: by token for Slicer and programs, by cookie for browsers."""

import re
import threading
from typing import Annotated

from cachetools import TTLCache
from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from proxyseg.lib.server.app import ProxySegApp
from proxyseg.lib.server.guard import COOKIE, token_of
from proxyseg.lib.server.pages import login_page
from proxyseg.lib.server.routes.common import AccountName, App
from proxyseg.lib.workspace.accounts import LOGIN_SECONDS

router = APIRouter(tags=["Login"])
Field = Annotated[str, Form()]
LOCKOUT_SECONDS = 300


class Throttle:
    """Counts failures. A stranger's guesses lock an account's owner out only if there are many."""

    def __init__(self) -> None:
        self._failures: TTLCache = TTLCache(100_000, LOCKOUT_SECONDS)
        # One attempt at a time: each hash takes 64 MB, and parallel guesses must not slip through.
        self._lock = threading.Lock()

    def log_in(self, app: ProxySegApp, address: str, name: str, password: str) -> str:
        limits = {(address, name[:64]): 5, (address, None): 20, (None, name[:64]): 50}
        with self._lock:
            if any(self._failures.get(key, 0) >= limit for key, limit in limits.items()):
                raise HTTPException(
                    429,
                    "Too many failed logins. Wait five minutes.",
                    {"Retry-After": str(LOCKOUT_SECONDS)},
                )
            if token := app.accounts.log_in(name, password):
                self._failures.pop((address, name), None)
                return token
            for key in limits:
                self._failures[key] = self._failures.get(key, 0) + 1
        raise HTTPException(401, "The name or the password is wrong.")


def _log_in(app: ProxySegApp, request: Request, name: str, password: str) -> str:
    return request.app.state.throttle.log_in(
        app, request.client.host if request.client else "", name, password
    )


@router.get("/auth/")
def is_login_needed(app: App) -> dict:
    return {"enabled": app.accounts.exist()}


@router.post("/auth/token")
def new_token(app: App, request: Request, username: Field = "", password: Field = "") -> dict:
    return {
        "access_token": _log_in(app, request, username, password),
        "token_type": "bearer",
        "expires_in": LOGIN_SECONDS,
    }


@router.get("/auth/token/valid")
def check_token(account: AccountName) -> dict:
    """The guard has refused any other token by now."""
    return {"username": account}


@router.get("/login", include_in_schema=False)
def show_login() -> HTMLResponse:
    return HTMLResponse(login_page())


@router.post("/login", include_in_schema=False)
def submit_login(
    app: App, request: Request, username: Field = "", password: Field = "", next: str = "/"
) -> Response:
    try:
        token = _log_in(app, request, username, password)
    except HTTPException as refusal:
        return HTMLResponse(login_page(refusal.detail), refusal.status_code, refusal.headers)
    ours = next if re.fullmatch(r"/(?![/\\])[^\s\\]*", next) else "/"
    reply = RedirectResponse(request.scope.get("root_path", "") + ours, 303)
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    reply.set_cookie(COOKIE, token, LOGIN_SECONDS, secure=secure, httponly=True, samesite="lax")
    return reply


@router.post("/logout", include_in_schema=False)
def log_out(app: App, request: Request) -> Response:
    app.accounts.log_out(token_of(request))
    reply = RedirectResponse("login", 303)
    reply.delete_cookie(COOKIE)
    return reply
