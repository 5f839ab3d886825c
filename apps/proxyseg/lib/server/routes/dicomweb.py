"""QIDO-RS and WADO-RS, from the studies folder or passed on to the archive."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydicom.uid import ExplicitVRLittleEndian
from starlette.background import BackgroundTask

from proxyseg.lib.errors import NotFoundError
from proxyseg.lib.server.dicomweb.search import search, studies_of
from proxyseg.lib.server.dicomweb.service import DicomWeb, summary
from proxyseg.lib.server.routes.common import App
from proxyseg.lib.workspace.archive import Archive

router = APIRouter(include_in_schema=False)

DICOM_JSON = "application/dicom+json"
UID = r"[0-9][\w.-]{0,127}"
ADDRESS = re.compile(
    rf"(?:studies/(?P<study>{UID})/(?:series/(?P<series>{UID})/(?:instances/(?P<instance>{UID})/)?)?)?"
    r"(?:(?P<what>studies|series|instances|metadata|rendered|thumbnail|frames/[0-9,]{1,999}|bulk(?:data)?/[\w/]+)/)?",
    re.ASCII,
)
SEARCHES = ("studies", "series", "instances")


@router.get("/dicomweb/{path:path}")
@router.get("/proxy/dicom/qido/{path:path}")
@router.get("/proxy/dicom/wado/{path:path}")
def dicomweb(app: App, request: Request, path: str) -> Response:
    address = ADDRESS.fullmatch(path.rstrip("/") + "/")
    if address is None:
        raise NotFoundError("That is no DICOMweb search or retrieval.")
    study, series, instance, what = address.groups("")
    query, store = request.query_params, app.library.store
    asked = study or query.get("StudyInstanceUID") or query.get("0020000D", "")
    if isinstance(store, Archive) and not app.library.catalogue.presented_as(asked):
        reply = store.forward(path, request.url.query, request.headers.get("accept", "*/*"), what in SEARCHES)
        kind = reply.headers.get("content-type")
        return StreamingResponse(
            reply.iter_content(1 << 20), reply.status_code, None, kind, BackgroundTask(reply.close)
        )
    if what in SEARCHES:
        app.upkeep.want_listing()
        return JSONResponse(
            search(_level(app.dicomweb, what, study, series, query), query), media_type=DICOM_JSON
        )
    found = app.dicomweb.instances(study, series or None)
    if instance and instance not in found:
        raise NotFoundError("There is no such instance.")
    chosen = [found[instance]] if instance else list(found.values())
    if what == "metadata":
        return JSONResponse([each.metadata() for each in chosen], media_type=DICOM_JSON)
    if not what:
        return _multipart("application/dicom", ((each.syntax, each.file()) for each in chosen))
    if what.startswith("frames") and instance:
        frames = [chosen[0].frame(int(number)) for number in re.findall("[0-9]+", what)]
        return _multipart("application/octet-stream", [(ExplicitVRLittleEndian, frame) for frame in frames])
    raise HTTPException(406, "A folder is served as instances, metadata and uncompressed frames.")


@router.api_route("/dicomweb/{path:path}", methods=["POST", "PUT", "DELETE"])
@router.api_route("/proxy/{path:path}", methods=["GET", "POST"])
def read_only(path: str) -> None:
    raise HTTPException(405, "The studies are read-only over DICOMweb, at /dicomweb.")


def _level(service: DicomWeb, what: str, study: str, series: str, query: Mapping[str, str]) -> list[dict]:
    if what == "instances":
        return [summary(each) for each in service.instances(study, series or None).values()]
    found = service.series(study or None, query)
    return studies_of(found) if what == "studies" else found


def _multipart(kind: str, parts: Iterable[tuple[str, bytes]]) -> Response:
    """Parts that are not yet a list are made as they are sent."""
    boundary = secrets.token_hex(16)

    def body() -> Iterator[bytes]:
        for syntax, content in parts:
            head = f"--{boundary}\r\nContent-Type: {kind}; transfer-syntax={syntax}\r\n\r\n"
            yield b"".join((head.encode(), content, b"\r\n"))
        yield f"--{boundary}--".encode()

    media_type = f'multipart/related; type="{kind}"; boundary={boundary}'
    if isinstance(parts, list):
        return Response(b"".join(body()), media_type=media_type)
    return StreamingResponse(body(), media_type=media_type)
