"""What routes share: the app, the caller, and uploads."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, Request, UploadFile

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.naming import case_name, extension_of
from proxyseg.lib.imaging.files.reader import DETACHED_EXTENSIONS
from proxyseg.lib.server.app import ProxySegApp

Params = Annotated[dict | None, Body()]


async def _app(request: Request) -> ProxySegApp:
    return request.app.state.proxyseg


App = Annotated[ProxySegApp, Depends(_app)]


async def _account_name(request: Request) -> str | None:
    return account.name if (account := request.scope["account"]) else None


AccountName = Annotated[str | None, Depends(_account_name)]


def _scratch(app: App) -> Iterator[Path]:
    with app.workspace.scratch() as folder:
        yield Path(folder)


Scratch = Annotated[Path, Depends(_scratch)]


def author(account: str | None, params: dict) -> str:
    """Without accounts, a client's word for who it is has to do."""
    return account or str(params.get("client_id") or "local")[:64]


def parse_object(text: str, field: str = "params") -> dict:
    try:
        parsed = json.loads(text or "{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{field} is not valid JSON: {error}.") from error
    if not isinstance(parsed, dict | None):
        raise InputError(f"{field} must be a JSON object.")
    return parsed or {}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def upload_name(upload: UploadFile) -> str:
    """Slicer sends its whole local path."""
    return re.split(r"[/\\]", upload.filename or "")[-1]


def receive(upload: UploadFile, folder: Path, stem: str) -> Path:
    """Store an upload under a name of our own, with only the extension taken from the client."""
    name = upload_name(upload)
    extension = extension_of(name) if name != "blob" and case_name(name) else ".nii.gz"
    if extension in DETACHED_EXTENSIONS:
        raise InputError(f"A {extension} file keeps its voxels in another file. Upload one that holds them.")
    with (path := folder / f"{stem}{extension}").open("wb") as stream:
        shutil.copyfileobj(upload.file, stream)
    return path
