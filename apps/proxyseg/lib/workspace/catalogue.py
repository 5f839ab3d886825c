"""The scans that a site has, by id."""

import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from sqlite3 import Row
from typing import Protocol

from proxyseg.lib.errors import NotFoundError
from proxyseg.lib.workspace.database import Workspace

# A scan stays with its annotator for this long after their last request.
HELD_SECONDS = 2 * 3600


@dataclass(frozen=True)
class Source:
    """Where to read a scan from. `stamp` changes whenever its files do."""

    path: Path
    series: str | None
    stamp: str


@dataclass(frozen=True)
class Found:
    """A scan as a listing sees it. `key` never changes; `names` are ids for it, best first."""

    key: str
    names: tuple[str, ...]
    path: str
    stamp: str
    series: str | None = None
    series_uid: str | None = None
    first_instance: str | None = None
    problem: str | None = None
    info: dict = field(default_factory=dict)
    header: dict[str, str] | None = None


class Store(Protocol):
    """A folder or an archive."""

    def refresh(self) -> None: ...

    def source(self, scan: Row) -> Source: ...

    def label_file(self, origin: str) -> Path: ...


class Catalogue:
    def __init__(self, workspace: Workspace) -> None:
        self.db = workspace

    def find(self, scan_id: str) -> Row | None:
        return self.db.one("SELECT * FROM scans WHERE id = ? AND state IN ('listed', 'broken')", scan_id)

    def presented_as(self, uid: str) -> Row | None:
        """The scan whose upright series has this UID, or one that is derived from it."""
        root = ".".join(uid.split(".")[:3])
        return self.db.one("SELECT * FROM scans WHERE view_uid = ? AND state IN ('listed', 'broken')", root)

    def with_series(self, uid: str) -> list[Row]:
        return self.db.all("SELECT * FROM scans WHERE series_uid = ? AND state = 'listed' ORDER BY id", uid)

    def in_study(self, uid: str) -> str:
        sql = """SELECT id FROM scans WHERE state = 'listed' AND ? IN (view_uid || '.1',
            json_extract(header, '$.StudyInstanceUID'), json_extract(info, '$.StudyInstanceUID'))
            ORDER BY id"""
        return next(iter(self.db.column(sql, uid)), "")

    def get(self, scan_id: str) -> Row:
        if (scan := self.find(scan_id)) is None:
            raise NotFoundError(
                f"There is no image {scan_id!r:.200}. Give an id that /datastore lists, not a file's path."
            )
        return scan

    def ids(self, labelled: bool | None = None) -> list[str]:
        sql = "SELECT id FROM scans WHERE state = 'listed' AND labelled = coalesce(?, labelled) ORDER BY id"
        return self.db.column(sql, labelled)

    def count(self, state: str, labelled: bool | None = None) -> int:
        if labelled is None:
            return self.count(state, True) + self.count(state, False)
        return self.db.one("SELECT count(*) FROM scans WHERE state = ? AND labelled = ?", state, labelled)[0]

    def has_unlabelled(self) -> bool:
        return self.db.one("SELECT 1 FROM scans WHERE state = 'listed' AND labelled = 0 LIMIT 1") is not None

    def problems(self) -> dict[str, str]:
        return dict(map(tuple, self.db.all("SELECT id, problem FROM scans WHERE state = 'broken'")))

    def offer_next(self, order: str, annotator: str) -> str | None:
        """The first free, unlabelled scan in an SQL `order`, or else one that the annotator holds."""
        for free, value, by in (
            ("offered_at < ?", time.time() - HELD_SECONDS, order),
            ("offered_to = ?", annotator, "offered_at"),
        ):
            sql = f"""UPDATE scans SET offered_at = ?, offered_to = ? WHERE id = (SELECT id FROM scans
                WHERE state = 'listed' AND labelled = 0 AND {free} ORDER BY {by} LIMIT 1) RETURNING id"""
            for scan_id in self.db.column(sql, time.time(), annotator, value):
                return scan_id
        return None

    def hold(self, scan_id: str, annotator: str) -> None:
        """Whoever works on a scan keeps it from being offered to others."""
        self.db.run(
            "UPDATE scans SET offered_at = ?, offered_to = ? WHERE id = ?", time.time(), annotator, scan_id
        )

    def update_info(self, scan_id: str, info: dict) -> None:
        with self.db.transaction():
            merged = json.loads(self.get(scan_id)["info"]) | info
            self.db.run("UPDATE scans SET info = ? WHERE id = ?", json.dumps(merged), scan_id)

    def set_problem(self, scan_id: str, problem: str | None, stamp: str | None = None) -> None:
        sql = """UPDATE scans SET state = ?, problem = ?, stamp = coalesce(?, stamp)
            WHERE id = ? AND state IN ('listed', 'broken')"""
        self.db.run(sql, "broken" if problem else "listed", problem, stamp, scan_id)

    def reconcile(self, folder: str, found: Iterable[Found]) -> None:
        """Make one folder's scans be the ones found."""
        with self.db.transaction():
            known = {row["key"]: row for row in self.db.all("SELECT * FROM scans WHERE folder = ?", folder)}
            for each in found:
                row = known.pop(each.key, None)
                if row is None:
                    self._add(folder, each)
                elif row["state"] == "missing" or (row["stamp"], row["path"]) != (
                    each.stamp,
                    each.path,
                ):
                    self._update(row["id"], each)
            for row in known.values():
                if row["state"] not in ("missing", "hidden"):
                    self.db.run("UPDATE scans SET state = 'missing' WHERE id = ?", row["id"])

    def _add(self, folder: str, found: Found) -> None:
        names = chain(found.names, (f"{found.names[-1]}~{number}" for number in count(2)))
        scan_id = next(name for name in names if not self.db.one("SELECT 1 FROM scans WHERE id = ?", name))
        self.db.run(
            """INSERT INTO scans (id, key, folder, path, state, info, view_uid)
            VALUES (?, ?, ?, ?, 'listed', ?, ?)""",
            scan_id, found.key, folder, found.path, json.dumps({"ts": int(time.time())} | found.info),
            f"2.25.{uuid.uuid4().int}",
        )  # fmt: skip
        self._update(scan_id, found)

    def _update(self, scan_id: str, found: Found) -> None:
        # Other slices of a series that is already listed are part of that scan. A copy is not.
        is_part = found.first_instance and self.db.one(
            """SELECT 1 FROM scans WHERE series_uid = ? AND first_instance != ?
            AND state = 'listed' AND id != ?""",
            found.series_uid, found.first_instance, scan_id,
        )  # fmt: skip
        self.db.run(
            """UPDATE scans SET path = ?, stamp = ?, series = ?, series_uid = ?, first_instance = ?,
            header = ?, problem = ?, state = iif(state = 'hidden', state, ?) WHERE id = ?""",
            found.path, found.stamp, found.series, found.series_uid, found.first_instance,
            found.header and json.dumps(found.header),
            found.problem, "broken" if found.problem else "part" if is_part else "listed", scan_id,
        )  # fmt: skip
