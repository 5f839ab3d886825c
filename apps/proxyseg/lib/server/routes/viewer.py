"""What our mode of OHIF asks for. Masks, clicks and slices are all on the scan's upright grid."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import RedirectResponse

from proxyseg.lib.errors import InputError, NotFoundError
from proxyseg.lib.imaging.files import nrrd
from proxyseg.lib.imaging.files.as_dicom import CT_DISPLAY, PresentedSeries
from proxyseg.lib.imaging.files.naming import Naming, is_structure
from proxyseg.lib.imaging.files.reader import read_labels
from proxyseg.lib.imaging.files.writer import FORMATS, write_labels
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.imaging.region import EMPTY
from proxyseg.lib.server.app import ProxySegApp
from proxyseg.lib.server.offers import offer, resume
from proxyseg.lib.server.routes.common import AccountName, App, Scratch, author, receive
from proxyseg.lib.server.sheet import Sheet, entry, sparing
from proxyseg.lib.server.tasks import Job
from proxyseg.lib.workspace.drafts import Drafts
from proxyseg.lib.workspace.history import FINAL
from proxyseg.lib.workspace.submission import partly_contoured, read_submission

router = APIRouter(prefix="/viewer", include_in_schema=False)
MOST_LISTED = 200


@router.get("/open")
def open_viewer(app: App, account: AccountName, image: str = "", study: str = "") -> Response:
    """The named scan, a study's first, or else the annotator's next."""
    app.upkeep.want_listing()
    catalogue = app.library.catalogue
    image = image or (catalogue.in_study(study) if study else resume(app.datastore(), author(account, {})))
    if not image:
        return RedirectResponse("../docs", 303)
    uid = app.library.find(image)["view_uid"]
    query = urlencode({"StudyInstanceUIDs": f"{uid}.1", "image": image})
    return RedirectResponse(f"../ohif/proxyseg?{query}", 303)


@router.get("/cases")
def cases(app: App, containing: str = "") -> list[dict]:
    sql = """SELECT id, labelled, json_extract(info, '$.SeriesDescription') AS description FROM scans
        WHERE state = 'listed' AND instr(lower(id), lower(?)) ORDER BY id LIMIT ?"""
    return [dict(row) for row in app.workspace.all(sql, containing, MOST_LISTED)]


@router.post("/next")
def next_case(app: App, account: AccountName, image: str = "") -> dict:
    app.upkeep.want_listing()
    offered = offer(app.datastore(), author(account, {}))
    return {"id": offered if offered != image else None}


@router.get("/case")
def case(app: App, account: AccountName, image: str) -> dict:
    """With the annotator's draft, or else the submitted label."""
    row, (_, scan), who = app.library.find(image), app.library.open(image), author(account, {})
    app.library.catalogue.hold(image, who)
    app.warm(image)
    grid = PresentedSeries(scan.upright(), image, row["view_uid"]).grid
    organs = {name: entry(name, EMPTY, grid) for name in app.library.labels()}
    version, note = None, ""
    with suppress(NotFoundError):
        version = app.library.label(image, FINAL)
    base = version and version["number"]
    if draft := Drafts(app.workspace, image, who).load(scan.fingerprint):
        organs = {each["name"]: entry(each["name"], EMPTY, grid) | each for each in draft[1]}
        note = "Your unsubmitted work is back."
        if version and draft[0] != base:
            note += f" Meanwhile {version['author']} has submitted a label; Revert opens that."
    elif version:
        partly = partly_contoured(json.loads(version["info"]))
        stored = read_labels(Path(app.datastore().get_label_uri(image, FINAL)), scan)
        for name, region in stored.upright().regions.items():
            each = entry(name, region, grid, list(organs))
            organs[each["name"]] = each | {"partly": bool(find_name(name, partly))}
        note = f"Submitted by {version['author']}."
    return {
        "id": image,
        "account": account,
        "modality": scan.modality,
        "is_dicom": bool(scan.frames),
        "window": scan.window(CT_DISPLAY),
        "size": grid.shape[::-1],
        "origin": grid.affine[:3, 3].tolist(),
        "steps": grid.steps.tolist(),
        "voxel_ml": float(grid.voxel_ml[0]),
        "base": base,
        "organs": list(organs.values()),
        "note": note,
    }


@router.post("/organ")
def new_organ(app: App, image: str, sheet: Sheet) -> dict:
    """The organ that `selected` names, which may be on the sheet under another spelling."""
    if not (name := " ".join(sheet.selected.split())) or len(name) > 64 or not is_structure(name):
        raise InputError("An organ's name has 1 to 64 characters, and is not that of the background.")
    return entry(name, EMPTY, app.library.open(image)[1].grid, [each.name for each in sheet.organs])


@router.post("/run/{task}")
def run(
    app: App, account: AccountName, task: Literal["auto", "click", "interpolate"], image: str, sheet: Sheet
) -> dict:
    """The organs that change. `auto` fills only those that are still empty."""
    with app.turn:
        opened = app.open(image, clicking=task != "auto").upright()
        grid, names = opened.scan.grid, [each.name for each in sheet.organs]
        current = sheet.labels(grid)
        if task == "auto":
            result = app.task(task)(Job(opened, {}))
            wanted = {n: r for n, r in result.labels.present.items() if not find_name(n, current.present)}
            found = {
                name: sparing(region, EMPTY, list(current.present.values()))
                for name, region in wanted.items()
            }
        else:
            organ = sheet.organ()
            own = current.regions[organ.name]
            params = {
                "label": organ.name,
                "foreground": organ.foreground,
                "background": organ.background,
                "extend": sheet.extend,
            }
            given = current if task != "click" else Labels(grid, {organ.name: own}) if own else None
            result = app.task(task)(Job(opened, params, given))
            others = [
                region for name, region in current.present.items() if name != organ.name and task == "click"
            ]
            found = {organ.name: sparing(result.labels.regions[organ.name], own, others, organ.foreground)}
    app.record(opened, task, result)
    app.coach.later(app.library.catalogue.hold, image, author(account, {}))
    advice = {"advice": {k: v for k, v in result.extra.items() if k != "confidence"}} if result.extra else {}
    organs = [entry(name, region, grid, names) | advice for name, region in found.items()]
    return {"organs": organs, "made_by": result.labels.made_by}


@router.put("/draft")
def save_draft(app: App, account: AccountName, image: str, sheet: Sheet) -> None:
    _, scan = app.library.open(image)
    base = app.workspace.column("SELECT number FROM versions WHERE number = ?", sheet.base)
    organs = [each.model_dump() for each in sheet.organs]
    Drafts(app.workspace, image, author(account, {})).save(scan.fingerprint, next(iter(base), None), organs)


@router.delete("/draft")
def discard_draft(app: App, account: AccountName, image: str) -> None:
    Drafts(app.workspace, image, author(account, {})).discard()


@router.put("/label")
def submit(app: App, account: AccountName, scratch: Scratch, image: str, sheet: Sheet) -> dict:
    labels, who = _on_source(app, image, sheet), author(account, {})
    if not labels.regions:
        raise InputError("There is nothing to submit: every organ is empty.")
    nrrd.write_segmentation(labels, path := scratch / "label.seg.nrrd")
    partly = [each.name for each in sheet.organs if each.partly and each.runs]
    saved = app.submit(image, path, FINAL, {"partly_contoured": partly}, who)
    Drafts(app.workspace, image, who).discard()
    return saved


@router.post("/export")
def export(
    app: App,
    scratch: Scratch,
    image: str,
    format: Literal["rtstruct", "seg", "nifti", "seg.nrrd"],
    sheet: Sheet,
) -> Response:
    extension = FORMATS[format].extensions[0]
    write_labels(
        _on_source(app, image, sheet), path := scratch / f"label{extension}", app.library.open(image)[1]
    )
    name = quote(PurePosixPath(image).name + extension)
    return Response(
        path.read_bytes(),
        media_type="application/octet-stream",
        headers={"content-disposition": f"attachment; filename*=UTF-8''{name}"},
    )


@router.post("/import")
def load_contours(
    app: App,
    scratch: Scratch,
    image: str,
    file: UploadFile,
    names: Annotated[list[str] | None, Form()] = None,
) -> dict:
    _, scan = app.library.open(image)
    with app.turn:
        labels = read_submission(
            receive(file, scratch, "label"), scan, Naming(defaults=app.library.labels()), strict=False
        ).upright()
    if not labels.present:
        raise InputError("The file holds no contour on this scan.")
    organs = [entry(name, region, labels.grid, names or ()) for name, region in labels.present.items()]
    return {"organs": organs, "guessed": labels.guessed}


def _on_source(app: ProxySegApp, image: str, sheet: Sheet) -> Labels:
    _, scan = app.library.open(image)
    labels = sheet.labels(scan.grid.canonical.grid).from_upright(scan.grid)
    return replace(labels, regions=labels.present).renamed({})
