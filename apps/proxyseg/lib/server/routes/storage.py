"""Listing, fetching and saving scans and labels."""

import shutil
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, UploadFile
from fastapi.responses import FileResponse, JSONResponse
from monailabel.utils.others.generic import file_checksum
from starlette.background import BackgroundTask

from proxyseg.lib.errors import NotFoundError
from proxyseg.lib.imaging.files.naming import case_name, extension_of
from proxyseg.lib.server.ids import listed_id, upload_id
from proxyseg.lib.server.routes.common import (
    AccountName,
    App,
    Scratch,
    author,
    parse_object,
    receive,
    upload_name,
)
from proxyseg.lib.workspace.history import FINAL

router = APIRouter(prefix="/datastore", include_in_schema=False)
JsonField = Annotated[str, Form()]


def _download(path: str, scan_id: str) -> FileResponse:
    if not Path(path).is_file():
        raise NotFoundError(f"The file of {scan_id!r} is gone.")
    return FileResponse(
        path,
        media_type="application/octet-stream",
        filename=PurePosixPath(scan_id).name + extension_of(path),
    )


@router.get("/")
def listing(app: App, output: Literal["stats", "train", "all"] = "stats") -> Any:
    datastore = app.datastore()
    datastore.refresh()
    return JSONResponse(
        {"stats": datastore.status, "train": datastore.datalist, "all": datastore.json}[output]()
    )


@router.put("/")
@router.put("/image")
def add_image(
    app: App,
    account: AccountName,
    scratch: Scratch,
    file: UploadFile,
    image: str = "",
    params: JsonField = "{}",
) -> dict:
    given = parse_object(params)
    image = upload_id(app.library.catalogue, image or case_name(upload_name(file)))
    with app.turn:
        path = str(receive(file, scratch, "image"))
        added = app.datastore().add_image(image, path, given | {"user": author(account, given)})
    app.warm(added)
    return {"image": added}


@router.delete("/")
@router.delete("/image")
def remove_image(app: App, id: str) -> dict:
    app.datastore().remove_image(id)
    return {}


@router.head("/image")
@router.get("/image")
def download_image(app: App, request: Request, image: str, check_sum: str = "") -> FileResponse:
    path = app.datastore().get_image_uri(image)
    reply = _download(path, image)
    algorithm, _, digest = check_sum.rpartition(":")
    if digest and (
        algorithm not in ("", "SHA256", "SHA512", "MD5")
        or not file_checksum(path, algorithm or "SHA256").endswith(f":{digest}")
    ):
        raise NotFoundError("The image has another checksum.")
    if request.method == "GET":
        app.warm(image)
    return reply


@router.get("/image/info")
def image_info(app: App, image: str) -> dict:
    return app.datastore().get_image_info(image)


@router.put("/image/info")
def update_image_info(app: App, image: str, info: JsonField = "{}") -> None:
    app.datastore().update_image_info(image, parse_object(info, "info"))


@router.put("/label")
def save_label(
    app: App,
    account: AccountName,
    scratch: Scratch,
    label: UploadFile,
    image: str,
    tag: str = FINAL,
    params: JsonField = "{}",
) -> dict:
    given, image = parse_object(params), listed_id(app.library.catalogue, image)
    return app.submit(image, receive(label, scratch, "label"), tag or FINAL, given, author(account, given))


@router.delete("/label")
def remove_label(app: App, account: AccountName, id: str, tag: str) -> dict:
    app.library.delete_label(id, tag, author(account, {}))
    return {}


@router.head("/label")
@router.get("/label")
def download_label(app: App, label: str = "", image: str = "", tag: str = FINAL) -> FileResponse:
    """MONAI Label's HEAD calls the id `image`, and its GET `label`."""
    label = label or image
    return _download(app.datastore().get_label_uri(label, tag), label)


@router.get("/label/info")
def label_info(app: App, label: str, tag: str = FINAL) -> dict:
    return app.datastore().get_label_info(label, tag)


@router.put("/label/info")
@router.put("/updatelabelinfo")
def update_label_info(app: App, label: str, tag: str, info: JsonField = "", params: JsonField = "") -> None:
    app.datastore().update_label_info(label, tag, parse_object(info or params, "info"))


@router.get("/dataset")
def download_dataset(app: App, limit_cases: int | None = None) -> FileResponse:
    path = Path(app.datastore().get_dataset_archive(limit_cases))
    return FileResponse(path, filename=path.name, background=BackgroundTask(shutil.rmtree, path.parent))
