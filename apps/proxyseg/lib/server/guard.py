"""Who gets through to the server's routes. Whatever is not let in by name is refused."""

from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from proxyseg.lib.workspace.accounts import Account, Accounts

COOKIE = "proxyseg_login"
LOGIN_PATHS = ("/auth", "/auth/", "/auth/token", "/login")
LOGIN_BODY_BYTES = 1 << 14
PROXY_HEADERS = (
    "forwarded",
    "via",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
)
REPLY_HEADERS = [
    # No page may ask another host for anything, as the bundled viewer would for its fonts.
    (
        b"content-security-policy",
        b"default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'self'",
    ),
    (b"referrer-policy", b"same-origin"),
]


class Guard:
    """ASGI middleware. Without accounts it serves this machine; with them, whoever has logged in."""

    def __init__(
        self, app: ASGIApp, accounts: Accounts, body_limit: int, origins: Collection[str] = ()
    ) -> None:
        self.app, self.accounts, self.body_limit, self.origins = app, accounts, body_limit, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        limit = LOGIN_BODY_BYTES if path in LOGIN_PATHS else self.body_limit
        too_large = HTTPException(413, f"The request is past the limit of {limit / 2**20:g} MB.")
        try:
            scope["account"] = self._admit(request, path)
            length = request.headers.get("content-length", "")
            if length.isdecimal() and int(length) > limit:
                raise too_large
        except HTTPException as refusal:
            return await _refuse(request, path, refusal)(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise too_large
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                private = [] if path.startswith("/ohif") else [(b"cache-control", b"no-store")]
                message["headers"] = [*message.get("headers", ()), *REPLY_HEADERS, *private]
            await send(message)

        return await self.app(scope, counted, with_headers)

    def _admit(self, request: HTTPConnection, path: str) -> Account | None:
        self._check_origin(request)
        if not self.accounts.exist():
            _check_local(request)
            return None
        method = request.scope.get("method", "GET")
        # A browser sends no credentials when it asks what another origin of ours may do.
        preflight = method == "OPTIONS" and {"origin", "access-control-request-method"} <= set(
            request.headers
        )
        if path in LOGIN_PATHS or preflight:
            return None
        account = self.accounts.holder(token_of(request))
        if account is None:
            raise HTTPException(401, "Log in first.", {"WWW-Authenticate": "Bearer"})
        if _needs_admin(method, path) and not account.is_admin:
            raise HTTPException(403, "This needs an administrator's account.")
        return account

    def _check_origin(self, request: HTTPConnection) -> None:
        """Keep other sites' pages from using a visitor's browser against us."""
        headers = request.headers
        origin = headers.get("origin")
        if origin is None:
            foreign = (
                headers.get("sec-fetch-site") in ("cross-site", "same-site")
                and headers.get("sec-fetch-mode") != "navigate"
            )
        else:
            ours = {_place(f"//{headers.get(name, '')}") for name in ("host", "x-forwarded-host")}
            foreign = origin not in self.origins and _place(origin) not in ours - {None}
        if foreign:
            raise HTTPException(
                403,
                "Pages from another origin may not use this server. `--conf origins` lets one in.",
            )


def token_of(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.cookies.get(COOKIE, "")


def _check_local(request: HTTPConnection) -> None:
    advice = "Without accounts only this machine is served; `proxyseg accounts add` opens it to a team."
    if not (request.client and _is_loopback(request.client.host)):
        raise HTTPException(403, f"The request came from another machine. {advice}")
    if any(name in PROXY_HEADERS or name.startswith("x-forwarded-") for name in request.headers):
        raise HTTPException(403, f"The request came through a proxy. {advice}")
    # A name that an attacker has pointed at this machine still shows in the Host header.
    host = _place(f"//{request.headers.get('host', '')}")
    if host is None or host[0] != "localhost":
        raise HTTPException(403, f"The Host header names another machine. {advice}")


def _is_loopback(address: str) -> bool:
    with suppress(ValueError):
        parsed = ip_address(address)
        return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback
    return False


def _place(url: str) -> tuple[str, int | None] | None:
    """Host and port, with all of this machine's names as one. The launcher prints 0.0.0.0."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if host := parts.hostname:
            local = _is_loopback(host) or host == "0.0.0.0"
            return "localhost" if local else host, None if parts.port in (80, 443) else parts.port
    return None


def _needs_admin(method: str, path: str) -> bool:
    if method == "DELETE":
        return not path.startswith(("/session/", "/train/", "/scoring/", "/viewer/draft"))
    return path.startswith(("/logs", "/reload")) or (path.startswith("/model") and method != "GET")


def _refuse(request: HTTPConnection, path: str, refusal: HTTPException) -> Response:
    is_page = request.scope.get("method") == "GET" and "text/html" in request.headers.get("accept", "")
    if refusal.status_code == 401 and is_page:
        back = f"{path}?{request.url.query}".rstrip("?")
        return RedirectResponse(
            f"{request.scope.get('root_path', '')}/login?next={quote(back, safe='')}", 303
        )
    return JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
