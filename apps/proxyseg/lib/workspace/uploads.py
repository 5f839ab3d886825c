"""Scans that clients add and remove."""

import re
import shutil
import threading
from pathlib import Path

from proxyseg.lib.errors import ConflictError, InputError
from proxyseg.lib.imaging.files.naming import case_name, extension_of
from proxyseg.lib.imaging.files.reader import is_raster, read_scan
from proxyseg.lib.output import replacing
from proxyseg.lib.workspace.folder import Folder
from proxyseg.lib.workspace.studies import Studies

_ONE_AT_A_TIME = threading.Lock()


def add_scan(studies: Studies, scan_id: str, file: Path, info: dict) -> str:
    """Put a scan in the studies folder. An id that means another scan is refused."""
    if not isinstance(studies.store, Folder):
        raise InputError("Scans cannot be uploaded to an archive from here. Send them to it as DICOM.")
    if (
        not re.fullmatch(r'[^./\\:*?"<>|\x00-\x1f][^/\\:*?"<>|\x00-\x1f]*', scan_id)
        or len(scan_id.encode()) > 200
    ):
        raise InputError(
            'An id is a file name of up to 200 bytes, without a leading dot or / \\ : * ? " < > |, '
            f"not {scan_id!r:.80}."
        )
    if not is_raster(file):
        raise InputError("Upload a scan as one NIfTI, NRRD or MetaImage file.")
    scan = read_scan(file)
    # With .seg.nrrd it would pass for a label.
    target = studies.store.root / (scan_id + extension_of(file.name).removeprefix(".seg"))
    taken = ConflictError(f"The id {scan_id!r} belongs to another scan. Give this one another name.")
    with _ONE_AT_A_TIME:
        studies.store.refresh()
        if (row := studies.catalogue.find(scan_id)) is not None:
            if row["problem"] or studies.open(scan_id)[1].fingerprint != scan.fingerprint:
                raise taken
            return scan_id
        # MONAI Label's own labels are tied to a name alone, so any scan of that name would get them.
        inherits = any(case_name(each.name) == scan_id for each in studies.store.root.glob("labels/*/*"))
        row = studies.db.one("SELECT * FROM scans WHERE id = ?", scan_id)
        if target.exists() or inherits or (row and (row["state"], row["key"]) != ("missing", target.name)):
            raise taken
        with replacing(target) as draft:
            shutil.copyfile(file, draft)
        studies.store.refresh()
        studies.db.run("UPDATE scans SET uploaded = 1 WHERE id = ?", scan_id)
        studies.catalogue.update_info(scan_id, info)
        studies.open(scan_id)
    return scan_id


def remove_scan(studies: Studies, scan_id: str) -> None:
    """An upload's file goes; any other scan only leaves the list. Labels stay in the history."""
    row = studies.find(scan_id)
    own = studies.own_file(row)
    if row["uploaded"] and own:
        own.unlink(missing_ok=True)
    studies.db.run(
        "UPDATE scans SET state = ?, uploaded = 0 WHERE id = ?",
        "missing" if row["uploaded"] else "hidden",
        scan_id,
    )
