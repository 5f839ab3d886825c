"""Inference, on a listed scan, an uploaded one or a session's."""

import json
import re
import secrets
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import FileResponse, JSONResponse
from requests_toolbelt import MultipartEncoder

from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.errors import InputError, NotFoundError
from proxyseg.lib.imaging.files import nifti, nrrd
from proxyseg.lib.imaging.files.reader import read_scan
from proxyseg.lib.imaging.files.writer import write_labels
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.server.app import PREDICTED, ProxySegApp
from proxyseg.lib.server.ids import resolve
from proxyseg.lib.server.routes.common import (
    AccountName,
    App,
    Scratch,
    author,
    parse_object,
    receive,
)
from proxyseg.lib.server.tasks import Job, Result, is_true, requested_modality
from proxyseg.lib.workspace.catalogue import Source

router = APIRouter(include_in_schema=False)

EXTENSIONS = (".nrrd", ".nii.gz", ".nii", ".seg.nrrd", ".dcm")
BINARY = "application/octet-stream"


@router.post("/infer/{model}")
def infer(
    app: App,
    account: AccountName,
    scratch: Scratch,
    model: str,
    image: str = "",
    session_id: str = "",
    output: Literal["image", "json", "all", "dicom_seg"] = "all",
    params: Annotated[str, Form()] = "{}",
    file: UploadFile | None = None,
    label: UploadFile | None = None,
) -> Response:
    task, given = app.task(model), parse_object(params)
    if given.get("image", image) != image:
        raise InputError("params may not name an image. Give its id in the query, as ?image=ID.")
    save = is_true(given.get("save_label"))
    if save and (given.get("label_tag", PREDICTED) != PREDICTED or file or session_id):
        raise InputError(
            f"save_label stores a listed scan's prediction under the tag {PREDICTED}, and no other."
        )
    extension = ".dcm" if output == "dicom_seg" else str(given.get("result_extension") or ".nrrd")
    if extension not in EXTENSIONS:
        raise InputError(f"result_extension must be one of {', '.join(EXTENSIONS)}, not {extension!r:.40}.")
    modality = requested_modality(given)
    with app.turn:
        if session_id:
            opened = app.scans.get(_session_source(app, session_id), modality, task.is_prompted)
        elif file:
            scan = read_scan(receive(file, scratch, "image")).as_modality(modality)
            opened = OpenScan(scan, app.site.current(), app.scans.atlases)
        elif image:
            image, is_upright = resolve(app.library.catalogue, image)
            opened = app.open(image, modality, task.is_prompted)
            opened = opened.upright() if is_upright else opened
            app.coach.later(app.library.catalogue.hold, image, author(account, given))
        else:
            raise InputError("There is no image. Give ?image=ID, a session_id or a file.")
        result = task(Job(opened, given, receive(label, scratch, "label") if label else None))
        app.record(opened, model, result)
        if output == "json":
            reply = Response(json.dumps(result.params), media_type="application/json")
        else:
            reply = _reply(result, _write(result, opened.scan, scratch, extension), multipart=output == "all")
        if save:
            app.keep_prediction(image, model, result, author(account, given))
    return reply


def _write(result: Result, scan: Volume, folder: Path, extension: str) -> Path:
    # Clients keep replies under the name that we give, so no two may share one.
    path = folder / f"{secrets.token_hex(8)}{extension}"
    if extension == ".nrrd":
        nrrd.write_labelmap(result.labels, result.values, path)
    elif extension.startswith(".nii"):
        nifti.write_array(result.labels.flatten(result.values), scan.grid, path)
    elif extension == ".seg.nrrd":
        nrrd.write_segmentation(result.labels, path, result.values)
    else:
        write_labels(result.labels, path, scan)
    return path


def _reply(result: Result, path: Path, multipart: bool) -> Response:
    if not multipart:
        kind = "application/dicom" if path.suffix == ".dcm" else BINARY
        return Response(
            path.read_bytes(),
            media_type=kind,
            headers={"content-disposition": f'attachment; filename="{path.name}"'},
        )
    params = (None, json.dumps(result.params), "application/json")
    form = MultipartEncoder({"params": params, "image": (path.name, path.read_bytes(), BINARY)})
    return Response(form.to_string(), media_type=form.content_type)


def _session(app: ProxySegApp, session_id: str) -> dict:
    # MONAI Label joins the id to a path unchecked.
    found = re.fullmatch(r"[0-9a-f]{32}", session_id) and app.sessions().get_session(session_id)
    if not found:
        raise NotFoundError("There is no such session. It may have expired: upload the volume again.")
    return found.to_json()


def _session_source(app: ProxySegApp, session_id: str) -> Source:
    return Source(Path(_session(app, session_id)["image"]), None, session_id)


@router.put("/session/")
def create_session(
    app: App, scratch: Scratch, files: list[UploadFile], expiry: int = 0, uncompress: bool = False
) -> dict:
    """One volume, or the files of one DICOM series."""
    if uncompress:
        raise InputError("Archives are not unpacked. Upload the volume, or the DICOM files themselves.")
    (folder := scratch / "series").mkdir()
    paths = [receive(file, folder, f"image{number or ''}") for number, file in enumerate(files)]
    session_id, info = app.sessions().add_session(
        str(folder if len(paths) > 1 else paths[0]), expiry, session_id=secrets.token_hex(16)
    )
    source = _session_source(app, session_id)
    try:
        with app.turn:
            app.scans.get(source)
    except InputError:
        app.sessions().remove_session(session_id)
        raise
    app.scans.warm(lambda: app.scans.get(source))
    return {"session_id": session_id, "session_info": info.to_json()}


@router.delete("/session/{session_id}")
def remove_session(app: App, session_id: str) -> dict:
    described = _session(app, session_id)
    app.sessions().remove_session(session_id)
    return described


@router.get("/session/{session_id}")
def get_session(app: App, session_id: str, image: bool = False) -> Response:
    described = _session(app, session_id)
    path = Path(described["image"])
    if image and path.is_dir():
        raise InputError("This session holds a DICOM series, not one file.")
    return FileResponse(path, filename=path.name) if image else JSONResponse(described)
