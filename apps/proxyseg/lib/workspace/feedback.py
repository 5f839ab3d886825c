"""Clicks, drawn slices and predictions, kept from inference time until a label comes to join them."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from sqlite3 import Row

from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.imaging.region import EMPTY, Index, Region
from proxyseg.lib.workspace.database import Workspace

UNSUBMITTED_DAYS = 90


@dataclass(frozen=True)
class Asked:
    """One structure in one request, in canonical voxels. `drawn` are axial slices."""

    organ: str | None
    prediction: Region
    inside: Sequence[Index] = ()
    outside: Sequence[Index] = ()
    drawn: Sequence[int] = ()
    is_correction: bool = False


@dataclass(frozen=True)
class Joined:
    """A submitted structure. It is `touched` unless it equals a prediction that nobody had corrected."""

    region: Region
    touched: bool = True
    clicks: tuple[Index, ...] = ()
    corrected: Region = EMPTY
    drawn: tuple[int, ...] = ()


class Feedback:
    """A scan is known by its `content`, so that an upload and the listed scan share their feedback."""

    def __init__(self, workspace: Workspace) -> None:
        self.db = workspace

    def record(self, content: str, task: str, made_by: str, structures: Sequence[Asked], at: float) -> None:
        """Only the start of an annotation needs its mask kept: the end is the submitted label."""
        masks = [None if each.is_correction else each.prediction.to_bytes() for each in structures]
        with self.db.transaction():
            for each, packed in zip(structures, masks, strict=True):
                digest = packed and hashlib.sha256(packed).hexdigest()[:32]
                if packed:
                    self.db.run("INSERT OR IGNORE INTO masks VALUES (?, ?)", digest, packed)
                self.db.run(
                    "INSERT INTO feedback VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                    content, at, task, made_by, each.organ,
                    json.dumps([each.inside, each.outside]), json.dumps(each.drawn), digest,
                )  # fmt: skip

    def forget_unsubmitted(self) -> None:
        with self.db.transaction():
            self.db.run(
                """DELETE FROM feedback WHERE at < ?
                AND content NOT IN (SELECT content FROM versions WHERE content IS NOT NULL)""",
                time.time() - UNSUBMITTED_DAYS * 86400,
            )
            self.db.run(
                "DELETE FROM masks WHERE digest NOT IN (SELECT coalesce(prediction, '') FROM feedback)"
            )

    def join(self, version: Row, regions: Mapping[str, Region]) -> dict[str, Joined]:
        """`regions` are the version's own, canonical."""
        rows: dict[str | None, list[Row]] = {name: [] for name in (None, *regions)}
        sql = "SELECT * FROM feedback WHERE content = ? AND at <= ? ORDER BY at, number"
        for row in self.db.all(sql, version["content"], version["saved_at"]):
            rows[_attributed(row, regions)].append(row)
        everything = Region.union(regions.values())
        return {name: self._joined(region, everything, rows[name]) for name, region in regions.items()}

    def _joined(self, region: Region, everything: Region, rows: list[Row]) -> Joined:
        starts = {row["prediction"]: row for row in rows if row["prediction"]}
        # A flat labelmap cannot show what lies under another structure.
        changes = {key: (region - (start := self._mask(key))) | (start - everything) for key in starts}
        touched = all(changes[key] or json.loads(row["drawn"]) for key, row in starts.items())
        # Clients resend every click, so the last list lacks those that were undone, as the label does.
        inside: list = next(
            (clicks for row in reversed(rows) if (clicks := json.loads(row["clicks"])[0])), []
        )
        drawn: list = next((slices for row in reversed(rows) if (slices := json.loads(row["drawn"]))), [])
        return Joined(
            region,
            touched,
            tuple(click for click in map(tuple, inside) if click in region),
            next(iter(changes.values()), EMPTY),
            tuple(at for at in drawn if region.box[0].start <= at < region.box[0].stop),
        )

    def _mask(self, digest: str) -> Region:
        return Region.from_bytes(self.db.one("SELECT packed FROM masks WHERE digest = ?", digest)[0])


def _attributed(row: Row, regions: Mapping[str, Region]) -> str | None:
    """Without a name, a request was about the smallest submitted structure under its first click."""
    if row["organ"]:
        return find_name(row["organ"], regions)
    clicks = [tuple(click) for click in json.loads(row["clicks"])[0][:1]]
    under = [name for name, region in regions.items() for click in clicks if click in region]
    return min(under, key=lambda name: regions[name].size, default=None)
