"""A folder of studies, which is only ever read."""

import hashlib
import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from sqlite3 import Row

from pydicom import Dataset

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files import dicom_series
from proxyseg.lib.imaging.files.as_dicom import SERIES_KEYS, STUDY_KEYS
from proxyseg.lib.imaging.files.checks import DAMAGE
from proxyseg.lib.imaging.files.dicom_stack import Frame
from proxyseg.lib.imaging.files.naming import case_name, read_json
from proxyseg.lib.imaging.files.reader import DETACHED_EXTENSIONS, RASTER_EXTENSIONS
from proxyseg.lib.workspace.catalogue import Catalogue, Found, Source
from proxyseg.lib.workspace.database import Workspace
from proxyseg.lib.workspace.history import History

LABEL_FOLDERS = ("labels", "labelsTr", "labelsTs")
# A folder's time has coarse steps, so one that changed this recently may change again unseen.
SETTLED_NS = 3 * 10**9


def stamp_of(files: Sequence[Path | os.DirEntry]) -> str:
    facts = sorted((file.name, (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def stamp_path(path: Path) -> str:
    """Changes with any file that reading this path would read."""
    path.stat()
    if path.is_dir():
        return stamp_of([each for each in path.rglob("[!.]*") if each.is_file()])
    if path.suffix.lower() in DETACHED_EXTENSIONS:
        return stamp_of([each for each in path.parent.iterdir() if each.name.startswith(path.stem)])
    return stamp_of([path]) if _is_raster(path.name) else stamp_of(_possible_dicom(_entries(path.parent)))


def _entries(folder: Path) -> list[os.DirEntry]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda entry: entry.name)


def _is_raster(name: str) -> bool:
    return name.lower().endswith(RASTER_EXTENSIONS)


def _possible_dicom(entries: list[os.DirEntry]) -> list[os.DirEntry]:
    return [e for e in entries if e.is_file() and not _is_raster(e.name) and e.name.upper() != "DICOMDIR"]


def _describe_series(base: PurePosixPath, headers: list[Dataset], stamp: str) -> Iterator[Found]:
    try:
        stacks, problem = dicom_series.find_stacks(headers), None
    except DAMAGE as error:
        # Listed under the scan's own key, so that it keeps its id once it is mended.
        stacks, problem = [[Frame(header) for header in headers]], str(error)
    for place, stack in enumerate(stacks, 1):
        header, several = stack[0].header, len(stacks) > 1
        series_uid = str(header.get("SeriesInstanceUID", ""))
        yield Found(
            key=f"{base}|{series_uid}|{place}",
            names=(str(base / f"series {header.get('SeriesNumber') or place}"),),
            path=str(base / Path(header.filename).name),
            stamp=stamp,
            series=f"#{place}" if several else None,
            series_uid=series_uid,
            first_instance=None if several else min(str(each.header.get("SOPInstanceUID")) for each in stack),
            problem=problem,
            info={"SeriesInstanceUID": series_uid, "Modality": str(header.get("Modality", ""))},
            header={key: str(header.get(key) or "") for key in STUDY_KEYS + SERIES_KEYS}
            | {"NumberOfSeriesRelatedInstances": str(len({id(each.header) for each in stack}))},
        )


class Folder:
    def __init__(self, root: Path, workspace: Workspace, skip: Sequence[Path] = ()) -> None:
        self._skip = (workspace.folder, *skip)
        self.root, self.db = root.absolute(), workspace
        self.catalogue, self.history = Catalogue(workspace), History(workspace)
        self._listing = threading.Lock()

    def refresh(self) -> None:
        """List again the folders that have changed."""
        with self._listing:
            known = {row["path"]: row for row in self.db.all("SELECT * FROM folders")}
            visited = {(each.st_dev, each.st_ino) for each in map(os.stat, self._skip)}
            # A file mended in place leaves its folder's time as it was.
            for scan in self.db.all("SELECT * FROM scans WHERE state = 'broken' AND series_uid IS NULL"):
                with suppress(InputError):
                    if _is_raster(scan["path"]) and self.source(scan).stamp != scan["stamp"]:
                        self.catalogue.set_problem(scan["id"], None)
            waiting, changed = ["."], False
            for folder in waiting:
                # A folder that cannot be read counts as gone, and is tried again next time.
                with suppress(OSError):
                    status = (self.root / folder).stat()
                    if (place := (status.st_dev, status.st_ino)) in visited and folder != ".":
                        continue
                    visited.add(place)
                    row = known.get(folder)
                    if row and row["changed_ns"] == status.st_mtime_ns:
                        waiting += json.loads(row["subfolders"])
                    else:
                        waiting += self._list(folder, status.st_mtime_ns)
                        changed = True
                    known.pop(folder, None)
            for folder in known:
                with self.db.transaction():
                    self.catalogue.reconcile(folder, [])
                    self.db.run("DELETE FROM folders WHERE path = ?", folder)
            if changed:
                self._find_monai_labels()

    def source(self, scan: Row) -> Source:
        path = self.root / scan["path"]
        try:
            if scan["series_uid"] is None:
                return Source(path, None, stamp_path(path))
            parts = self.db.column(
                "SELECT folder FROM scans WHERE series_uid = ? AND state = 'part'",
                scan["series_uid"],
            )
            folders = [self.root / folder for folder in (scan["folder"], *parts)]
            stamp = stamp_of([file for folder in folders for file in _possible_dicom(_entries(folder))])
        except OSError as error:
            raise InputError(f"{path.name}: {error.strerror}.") from error
        if parts:
            return Source(Path(os.path.commonpath(folders)), scan["series_uid"], stamp)
        return Source(path, scan["series"], stamp)

    def label_file(self, origin: str) -> Path:
        return self.root / origin

    def _list(self, folder: str, changed_ns: int) -> list[str]:
        entries, base = _entries(self.root / folder), PurePosixPath(folder)
        subfolders = [str(base / e.name) for e in entries if e.is_dir() and e.name not in LABEL_FOLDERS[1:]]
        found = []
        if base.parts[:1] != ("labels",):
            found = [*self._rasters(base, entries), *self._series(base, _possible_dicom(entries))]
        # Files that are still being copied change without their folder's time doing so.
        recent = max([changed_ns, *(e.stat().st_ctime_ns for e in entries if e.is_file())])
        settled = not 0 <= time.time_ns() - recent < SETTLED_NS
        with self.db.transaction():
            self.catalogue.reconcile(folder, found)
            self.db.run(
                "REPLACE INTO folders VALUES (?, ?, ?)",
                folder,
                changed_ns if settled else 0,
                json.dumps(subfolders),
            )
        return subfolders

    def _rasters(self, base: PurePosixPath, entries: list[os.DirEntry]) -> Iterator[Found]:
        prefix = f"{base}/" if base.parts else ""
        files = [entry for entry in entries if _is_raster(entry.name) and entry.is_file()]
        earlier = self._monai_objects() if files and not base.parts else {}

        def monai_image(entry: os.DirEntry) -> dict:
            image = earlier.get(name := case_name(entry.name), {}).get("image", {})
            return image if entry.name == name + image.get("ext", "") else {}

        # Of files that share a name, the one that MONAI Label knew keeps it, and so its labels.
        for entry in sorted(
            files, key=lambda each: (not monai_image(each), not each.name.endswith(".nii.gz"))
        ):
            if not entry.name.lower().endswith(".seg.nrrd"):
                path, info = prefix + entry.name, monai_image(entry).get("info", {})
                yield Found(path, (prefix + case_name(entry.name), path), path, stamp_of([entry]), info=info)

    def _series(self, base: PurePosixPath, files: list[os.DirEntry]) -> Iterator[Found]:
        stamp, by_series = stamp_of(files), defaultdict(list)
        for file in files:
            try:
                if (header := dicom_series.read_header(Path(file))) is not None:
                    by_series[str(header.get("SeriesInstanceUID", ""))].append(header)
            except (OSError, *DAMAGE) as error:
                path = str(base / file.name)
                yield Found(path, (path,), path, stamp, problem=str(error))
        found = [each for headers in by_series.values() for each in _describe_series(base, headers, stamp)]
        if len(found) == 1 and base.parts:
            found = [replace(found[0], names=(str(base), *found[0].names))]
        yield from found

    def _monai_objects(self) -> dict:
        """MONAI Label's index, which a crash can leave empty; its labels are still good then."""
        with suppress(OSError, InputError):
            return read_json(self.root / "datastore_v2.json").get("objects", {})
        return {}

    def _find_monai_labels(self) -> None:
        """Note `labels/TAG/ID.*` files as versions. They are checked and copied on first use."""
        known = set(self.db.column("SELECT origin FROM versions WHERE origin IS NOT NULL"))
        files = [
            p
            for p in self.root.glob("labels/[!.]*/[!.]*")
            if p.relative_to(self.root).as_posix() not in known
        ]
        earlier = self._monai_objects() if files else {}
        with self.db.transaction():
            for file in files:
                scan_id, tag = case_name(file.name), file.parent.name
                origin = file.relative_to(self.root).as_posix()
                if scan_id != file.name and self.catalogue.find(scan_id) and not self.history.knows(origin):
                    info = earlier.get(scan_id, {}).get("labels", {}).get(tag, {}).get("info", {})
                    author = str(info.get("client_id") or "MONAI Label")
                    with suppress(InputError, OSError):
                        when = min(file.stat().st_mtime, time.time())
                        self.history.add(
                            scan_id, tag, "unchecked", author, info, origin=origin, saved_at=when
                        )
