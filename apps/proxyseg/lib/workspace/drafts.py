"""Each annotator's work in progress on a scan."""

import json

from proxyseg.lib.workspace.database import Workspace


class Drafts:
    def __init__(self, workspace: Workspace, scan_id: str, author: str) -> None:
        self.db, self.key = workspace, (scan_id, author)

    def save(self, content: str, base: int | None, organs: list[dict]) -> None:
        self.db.run(
            "REPLACE INTO drafts VALUES (?, ?, ?, ?, ?)", *self.key, content, base, json.dumps(organs)
        )

    def load(self, content: str) -> tuple[int | None, list[dict]] | None:
        """The version that it began from, and its organs. A draft of the file's earlier contents is none."""
        sql = "SELECT base, organs FROM drafts WHERE scan = ? AND author = ? AND content = ?"
        row = self.db.one(sql, *self.key, content)
        return row and (row["base"], json.loads(row["organs"]))

    def discard(self) -> None:
        self.db.run("DELETE FROM drafts WHERE scan = ? AND author = ?", *self.key)
