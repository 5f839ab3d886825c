"""Every version of every label. A version's file is never changed or removed."""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from sqlite3 import Row
from typing import Any

from proxyseg.lib.errors import InputError, NotFoundError
from proxyseg.lib.imaging.organs import DEFAULT_VALUES, find_name
from proxyseg.lib.output import replacing
from proxyseg.lib.workspace.database import Workspace

FINAL = "final"
MOST_NAMES = 255


class History:
    def __init__(self, workspace: Workspace) -> None:
        self.db = workspace

    def store_file(self, scan_id: str, extension: str, write: Callable[[Path], object]) -> str:
        """Put a new file safely on disk, and return its path within the workspace."""
        readable = re.sub(r"[^\w.-]+", "_", scan_id, flags=re.ASCII).strip("._")[:80]
        folder = f"{readable}-{hashlib.sha256(scan_id.encode()).hexdigest()[:8]}"
        when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        name = f"labels/{folder}/{when}-{secrets.token_hex(4)}{extension}"
        with replacing(self.db.folder / name) as draft:
            write(draft)
        return name

    def add(self, scan_id: str, tag: str, state: str, author: str, info: dict, **columns: Any) -> int:
        if not re.fullmatch(r"\w[\w .-]{0,63}", tag):
            raise InputError(f"A tag is up to 64 letters, digits, dots and dashes, not {tag!r:.80}.")
        with self.db.transaction():
            # Later than all before it, even if the clock was set back.
            (latest,) = self.db.one("SELECT max(saved_at) FROM versions WHERE scan = ?", scan_id)
            row: dict[str, Any] = {
                "scan": scan_id,
                "tag": tag,
                "state": state,
                "author": author,
                "info": json.dumps(info),
            }
            row |= {"saved_at": max(time.time(), latest or 0)} | columns
            names, places = ", ".join(row), ", ".join("?" * len(row))
            sql = f"INSERT INTO versions ({names}) VALUES ({places}) RETURNING number"
            (number,) = self.db.one(sql, *row.values())
            self.settle(scan_id)
        return number

    def update(self, version: Row, **columns: Any) -> None:
        with self.db.transaction():
            assignments = ", ".join(f"{column} = ?" for column in columns)
            self.db.run(
                f"UPDATE versions SET {assignments} WHERE number = ?",
                *columns.values(),
                version["number"],
            )
            self.settle(version["scan"])

    def settle(self, scan_id: str) -> None:
        """Work out the current versions: the latest of each tag made for what the scan now holds."""
        with self.db.transaction():
            candidates = self.db.all(
                """SELECT tag, number, versions.state FROM versions JOIN scans ON scans.id = scan
                WHERE scan = ? AND versions.state != 'refused'
                AND (versions.content IS NULL OR versions.content = scans.content)
                ORDER BY saved_at, number""",
                scan_id,
            )
            latest = {row["tag"]: row for row in candidates}
            kept = {tag: row["number"] for tag, row in latest.items() if row["state"] != "deleted"}
            self.db.run("DELETE FROM current WHERE scan = ?", scan_id)
            for tag, number in kept.items():
                self.db.run("INSERT INTO current VALUES (?, ?, ?)", tag, scan_id, number)
            self.db.run("UPDATE scans SET labelled = ? WHERE id = ?", FINAL in kept, scan_id)

    def current(self, scan_id: str | None = None) -> list[Row]:
        sql = "SELECT versions.* FROM current JOIN versions ON number = version"
        return self.db.all(sql) if scan_id is None else self.db.all(f"{sql} WHERE current.scan = ?", scan_id)

    def latest(self, scan_id: str, tag: str) -> Row:
        found = next((row for row in self.current(scan_id) if row["tag"] == tag), None)
        if found is None:
            raise NotFoundError(f"{scan_id!r:.200} has no label with the tag {tag!r:.80}.")
        return found

    def versions(self, scan_id: str | None = None) -> list[Row]:
        sql = """SELECT versions.*, version IS NOT NULL AS is_current FROM versions
            LEFT JOIN current ON current.scan = versions.scan AND version = number
            WHERE versions.scan = coalesce(?, versions.scan) ORDER BY versions.scan, saved_at, number"""
        return self.db.all(sql, scan_id)

    def unchecked(self, scan_id: str) -> list[Row]:
        return self.db.all("SELECT * FROM versions WHERE scan = ? AND state = 'unchecked'", scan_id)

    def has_any(self, scan_id: str) -> bool:
        return self.db.one("SELECT 1 FROM versions WHERE scan = ? LIMIT 1", scan_id) is not None

    def knows(self, origin: str) -> bool:
        return self.db.one("SELECT 1 FROM versions WHERE origin = ?", origin) is not None

    def tag_counts(self) -> dict[str, int]:
        sql = "SELECT tag, count(*) FROM current JOIN scans ON id = scan WHERE state = 'listed' GROUP BY tag"
        return dict(map(tuple, self.db.all(sql)))

    def restore(self, number: int, author: str) -> int:
        """Make an earlier version current again, as a new version."""
        old = self.db.one(
            "SELECT versions.*, scans.content AS held FROM versions JOIN scans ON id = scan WHERE number = ?",
            number,
        )
        if old is None or old["state"] != "saved":
            raise NotFoundError(f"There is no saved version {number}. `proxyseg labels list` shows them.")
        if old["content"] != old["held"]:
            raise InputError(
                f"Version {number} was made for another scan than the one now called {old['scan']!r}."
            )
        info = json.loads(old["info"]) | {"restored_from": number}
        kept = {"content": old["content"], "file": old["file"], "unsent": old["tag"] == FINAL}
        return self.add(old["scan"], old["tag"], "saved", author, info, **kept)

    def numbering(self) -> dict[str, int]:
        """The site's value for each structure: the defaults, and then names in the order first saved."""
        return DEFAULT_VALUES | dict(map(tuple, self.db.all("SELECT name, value FROM names ORDER BY value")))

    def number(self, names: Iterable[str]) -> dict[str, int]:
        """Each name's value, whatever its spelling; new names get the next ones."""
        values: dict[str, int] = {}
        with self.db.transaction():
            known = self.numbering()
            names = list(names)
            for name in names:
                # Two structures of one label are two, however alike their names.
                free = [
                    each
                    for each in known
                    if each == name or (each not in names and known[each] not in values.values())
                ]
                spelling = find_name(name, free)
                if spelling is None:
                    if len(known) >= MOST_NAMES:
                        raise InputError(
                            f"A site can have {MOST_NAMES} structure names, and {name!r} is one too many."
                        )
                    known[spelling := name] = len(known) + 1
                    self.db.run("INSERT INTO names VALUES (?, ?)", name, known[name])
                values[name] = known[spelling]
        return values
