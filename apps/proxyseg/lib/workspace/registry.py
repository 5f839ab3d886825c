"""The models that a site has trained, and which of them serve."""

import json
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from sqlite3 import Row

from proxyseg.lib.errors import InputError, NotFoundError
from proxyseg.lib.output import replacing
from proxyseg.lib.workspace.database import Workspace

# A kind of model, and a modality.
Slot = tuple[str, str]


class Registry:
    """A model's files are never changed. Serving another is one row's update, so it is atomic."""

    def __init__(self, workspace: Workspace) -> None:
        self.db = workspace

    def serving(self) -> dict[Slot, Path]:
        rows = self.db.all("SELECT models.* FROM serving JOIN models ON number = model")
        return {(row["kind"], row["modality"]): self.db.folder / row["folder"] for row in rows}

    def all(self) -> list[Row]:
        return self.db.all(
            """SELECT models.*, model IS NOT NULL AS serves, coalesce(pinned, 0) AS pinned
            FROM models LEFT JOIN serving ON model = number ORDER BY number"""
        )

    def reports(self, slot: Slot) -> list[dict]:
        sql = "SELECT report FROM models WHERE kind = ? AND modality = ? ORDER BY number"
        return [json.loads(each) for each in self.db.column(sql, *slot)]

    def state(self, slot: Slot) -> tuple[int | None, bool]:
        """The serving model's number, and whether it is pinned."""
        row = self.db.one("SELECT model, pinned FROM serving WHERE kind = ? AND modality = ?", *slot)
        return (row[0], bool(row[1])) if row else (None, False)

    def add(self, slot: Slot, version: str, parent: int | None, report: Mapping, files: Path | None) -> bool:
        """Note a candidate. With `files` it has passed, and serves unless someone has chosen another."""
        folder = files and f"models/{'-'.join(slot)}-{version}"
        for file in sorted(files.iterdir()) if files else ():
            with replacing(self.db.folder / str(folder) / file.name) as draft:
                shutil.copyfile(file, draft)
        with self.db.transaction():
            sql = "INSERT INTO models VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING number"
            (number,) = self.db.one(sql, *slot, version, folder, parent, time.time(), json.dumps(report))
            if serves := bool(files) and self.state(slot) == (parent, False):
                self._serve(slot, number, pinned=False)
        return serves

    def pin(self, version: str) -> Row:
        """Serve this model until told otherwise."""
        model = self.db.one("SELECT * FROM models WHERE version = ? ORDER BY number DESC", version)
        if model is None:
            raise NotFoundError(f"There is no model {version!r:.80}. `proxyseg models` shows them.")
        if model["folder"] is None:
            raise InputError(f"Model {version} was rejected, so its weights were not kept.")
        self._serve((model["kind"], model["modality"]), model["number"], pinned=True)
        return model

    def unpin(self, slot: Slot) -> None:
        self.db.run("UPDATE serving SET pinned = 0 WHERE kind = ? AND modality = ?", *slot)

    def roll_back(self, slot: Slot) -> str:
        """Serve the model that the present one took over from, and give its version."""
        with self.db.transaction():
            if (number := self.state(slot)[0]) is None:
                raise InputError(
                    f"No {slot[0]} of this site serves {slot[1]}, so there is none to roll back."
                )
            (parent,) = self.db.one("SELECT parent FROM models WHERE number = ?", number)
            self._serve(slot, parent, pinned=False)
        return next(iter(self.db.column("SELECT version FROM models WHERE number = ?", parent)), "shipped")

    def _serve(self, slot: Slot, number: int | None, pinned: bool) -> None:
        self.db.run("REPLACE INTO serving VALUES (?, ?, ?, ?)", *slot, number, pinned)


def in_words(report: Mapping) -> str:
    changes = ", ".join(f"{organ} {old:.2f} to {new:.2f}" for organ, (old, new) in report["scores"].items())
    words = f"learned from {len(report['trained_on'])} cases; {changes or 'no scores'}."
    if report["objections"]:
        words += f" Not promoted: {'; '.join(report['objections'])}."
    if report["suspects"]:
        words += f" Check the labels of {', '.join(report['suspects'])}."
    return words
