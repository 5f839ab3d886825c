"""A site's scans and their labels, wherever the scans live."""

import json
import logging
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from sqlite3 import Row

import numpy as np

from proxyseg.lib.errors import ArchiveError, InputError
from proxyseg.lib.imaging.files import nifti, nrrd
from proxyseg.lib.imaging.files.naming import extension_of
from proxyseg.lib.imaging.files.reader import DETACHED_EXTENSIONS, is_raster, read_labels, read_scan
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import DEFAULT_VALUES
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.workspace.archive import Archive, ArchiveSettings
from proxyseg.lib.workspace.catalogue import Catalogue, Source, Store
from proxyseg.lib.workspace.database import Workspace, find_workspace, is_archive
from proxyseg.lib.workspace.disk_cache import DiskCache
from proxyseg.lib.workspace.folder import Folder
from proxyseg.lib.workspace.history import FINAL, History
from proxyseg.lib.workspace.submission import client_naming, partly_contoured, read_submission, require_names

logger = logging.getLogger(__name__)


class Studies:
    """`load` decodes a source; the server passes one that caches."""

    def __init__(
        self,
        location: str,
        workspace: Workspace,
        load: Callable[[Source], Volume] = lambda source: read_scan(source.path, source.series),
        archive: ArchiveSettings | None = None,
        cache_bytes: int = 4 << 30,
    ) -> None:
        self.db, self._load = workspace, load
        self.catalogue, self.history = Catalogue(workspace), History(workspace)
        self.cache = DiskCache(workspace.folder / "cache", cache_bytes)
        self.store: Store
        if is_archive(location):
            self.store = Archive(location, workspace, self.cache, archive or ArchiveSettings())
        else:
            self.store = Folder(Path(location), workspace)
        self._sending = threading.Lock()

    @classmethod
    def of(cls, folder: Path, archive: ArchiveSettings | None = None) -> "Studies":
        """The studies that a workspace was last served with."""
        workspace = find_workspace(folder)
        location = workspace.setting("studies") or str(workspace.folder.parent)
        return cls(location, workspace, archive=archive)

    def labels(self) -> dict[str, int]:
        """The structures that clients are offered: the site's own list, or else every one it knows."""
        listed = json.loads(self.db.setting("labels", "[]"))
        return {name: value for value, name in enumerate(listed, 1)} or self.history.numbering()

    def set_labels(self, names: list[str]) -> None:
        """With no names, clients are offered every structure."""
        self.history.number(names)
        self.db.set_setting("labels", json.dumps(names))

    def find(self, scan_id: str) -> Row:
        if self.catalogue.find(scan_id) is None:
            self.store.refresh()
        return self.catalogue.get(scan_id)

    def open(self, scan_id: str) -> tuple[Source, Volume]:
        """Decode a scan, and make sure that its labels were made for what it now holds."""
        row = self.find(scan_id)
        source = None
        try:
            source = self.store.source(row)
            scan = self._load(source)
        except InputError as error:
            if row["problem"] is None:
                logger.warning("A scan cannot be read. /datastore/?output=all lists it under problems.")
            self.catalogue.set_problem(scan_id, str(error), source.stamp if source else None)
            raise
        if row["problem"]:
            self.catalogue.set_problem(scan_id, None)
        if {row["checked_stamp"], row["stamp"]} != {source.stamp} and self.history.has_any(scan_id):
            self._note_content(scan_id, source, scan)
        for version in self.history.unchecked(scan_id):
            self._check_version(version, scan)
        return source, scan

    def _note_content(self, scan_id: str, source: Source, scan: Volume) -> None:
        content = scan.fingerprint
        with self.db.transaction():
            sql = "UPDATE scans SET content = ?, checked_stamp = ?, stamp = ? WHERE id = ?"
            self.db.run(sql, content, source.stamp, source.stamp, scan_id)
            self.history.settle(scan_id)

    def client_file(self, scan_id: str) -> Path:
        """One file that a client can load: the scan's own if it is one, or else a converted copy."""
        row = self.find(scan_id)
        if (own := self.own_file(row)) is not None:
            return own
        source, scan = self.open(scan_id)
        # NIfTI is what clients expect, but they straighten its axes, and a tilted scan's are not.
        directions = scan.grid.steps / np.linalg.norm(scan.grid.steps, axis=1, keepdims=True)
        sheared = np.abs(directions @ directions.T - np.eye(3)).max() > 1e-4
        name, write = ("scan.nrrd", nrrd.write_array) if sheared else ("scan.nii.gz", nifti.write_array)
        return (
            self.cache.get(
                f"{scan_id}|{source.stamp}|file",
                lambda to: write(scan.voxels, scan.grid, to / name),
            )
            / name
        )

    def own_file(self, scan: Row) -> Path | None:
        whole = scan["series_uid"] is None and extension_of(scan["path"]) not in DETACHED_EXTENSIONS
        return self.store.root / scan["path"] if whole and isinstance(self.store, Folder) else None

    def label(self, scan_id: str, tag: str) -> Row:
        """The current version, once it is known to be for the scan as it is now."""
        row = self.find(scan_id)
        stamp = row["stamp"] if isinstance(self.store, Archive) else self.store.source(row).stamp
        if self.history.has_any(scan_id) and (
            row["checked_stamp"] != stamp or self.history.unchecked(scan_id)
        ):
            self.open(scan_id)
        return self.history.latest(scan_id, tag)

    def save_label(self, scan_id: str, file: Path, tag: str, params: dict, author: str) -> int:
        """Check a label and keep it as a new version, whose number is returned. It is on disk by then."""
        naming = client_naming(params, self.labels())
        partly_contoured(params)
        try:
            source, scan = self.open(scan_id)
        except ArchiveError:
            # Without the scan the label can be checked only in part, which must not cost the work.
            self.catalogue.get(scan_id)
            if is_raster(file):
                require_names(read_labels(file, None, naming))
            kept = self.history.store_file(
                scan_id, extension_of(file.name), lambda draft: shutil.copyfile(file, draft)
            )
            return self.history.add(scan_id, tag, "unchecked", author, params, file=kept, unsent=tag == FINAL)
        labels = read_submission(file, scan, naming)
        kept, info = self._keep(scan_id, labels, params)
        with self.db.transaction():
            self._note_content(scan_id, source, scan)
            columns = {"file": kept, "content": scan.fingerprint, "unsent": tag == FINAL}
            return self.history.add(scan_id, tag, "saved", author, info, **columns)

    def _keep(self, scan_id: str, labels: Labels, params: dict) -> tuple[str, dict]:
        values = self.history.number(labels.regions)
        kept = self.history.store_file(
            scan_id, ".seg.nrrd", lambda draft: nrrd.write_segmentation(labels, draft, values)
        )
        described = [
            {"name": name, "idx": value} for name, value in sorted(values.items(), key=lambda item: item[1])
        ]
        return kept, params | {"label_info": described, "names_assumed": labels.guessed}

    def _check_version(self, version: Row, scan: Volume) -> None:
        """Take in a label from MONAI Label's folders or the archive, or one saved while that was down."""
        params = json.loads(version["info"])
        try:
            file = (
                self.db.folder / version["file"]
                if version["file"]
                else self.store.label_file(version["origin"])
            )
            numbering = DEFAULT_VALUES if version["origin"] else self.labels()
            labels = read_submission(file, scan, client_naming(params, numbering), strict=False)
            kept, info = self._keep(version["scan"], labels, params)
        except ArchiveError:
            return
        except InputError as error:
            logger.warning(
                "Label version %d cannot be used. `proxyseg labels list` says why.",
                version["number"],
            )
            self.history.update(version, state="refused", problem=str(error), unsent=False)
        else:
            self.history.update(
                version, state="saved", file=kept, content=scan.fingerprint, info=json.dumps(info)
            )

    def delete_label(self, scan_id: str, tag: str, author: str) -> None:
        version = self.label(scan_id, tag)
        self.history.add(scan_id, tag, "deleted", author, {}, content=version["content"])

    def count_unsent(self) -> int:
        sql = "SELECT count(*) FROM versions WHERE unsent"
        return self.db.one(sql)[0] if isinstance(self.store, Archive) else 0

    def send_unsent(self, scan_id: str | None = None) -> None:
        """Hand submitted labels to the archive. Whatever it does not take stays queued."""
        if not isinstance(self.store, Archive):
            return
        with self._sending:
            for waiting in self.db.column(
                "SELECT DISTINCT scan FROM versions WHERE unsent AND scan = coalesce(?, scan)",
                scan_id,
            ):
                try:
                    _, scan = self.open(waiting)
                    for version in self.db.all(
                        "SELECT * FROM versions WHERE unsent AND scan = ? AND state = 'saved'",
                        waiting,
                    ):
                        labels = read_labels(self.db.folder / version["file"], scan)
                        if labels.present and version["content"] == scan.fingerprint:
                            self.store.send(version, labels, scan)
                        self.history.update(version, unsent=False, problem=None)
                except (ArchiveError, InputError) as error:
                    self.db.run(
                        "UPDATE versions SET problem = ? WHERE unsent AND scan = ?",
                        str(error),
                        waiting,
                    )

    def check_one_changed(self) -> None:
        """Verify one labelled scan whose file has changed, or whose label is new to us."""
        sql = """SELECT id FROM scans WHERE +state = 'listed' AND checked_stamp IS NOT stamp
            AND id IN (SELECT scan FROM versions) LIMIT 1"""
        for scan_id in self.db.column(sql):
            with suppress(InputError):
                self.open(scan_id)
