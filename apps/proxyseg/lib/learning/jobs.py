"""Background jobs. They are rows in the workspace, so they outlive any process."""

import json
import time
from collections.abc import Mapping
from sqlite3 import Row

from proxyseg.lib.workspace.database import Workspace

TRAIN, SCORING = "train", "scoring"
# The workspace's folder for trainings in progress. Each is named after its job's number.
RUNS = "runs"
UNFINISHED = "status IN ('SUBMITTED', 'RUNNING')"
MOST_DETAILS = 40


class Jobs:
    """One queue, of which the oldest unfinished job runs."""

    def __init__(self, workspace: Workspace, queue: str) -> None:
        self.db, self.queue = workspace, queue

    def add(self, request: Mapping) -> Row:
        sql = (
            "INSERT INTO jobs (queue, status, request, started_at) VALUES (?, 'SUBMITTED', ?, ?) RETURNING *"
        )
        return self.db.one(sql, self.queue, json.dumps(request), time.time())

    def get(self, number: int) -> Row:
        return self.db.one("SELECT * FROM jobs WHERE number = ?", number)

    def active(self) -> Row | None:
        return self.db.one(
            f"SELECT * FROM jobs WHERE queue = ? AND {UNFINISHED} ORDER BY number LIMIT 1", self.queue
        )

    def recent(self, count: int) -> list[Row]:
        return self.db.all(
            "SELECT * FROM jobs WHERE queue = ? ORDER BY number DESC LIMIT ?", self.queue, count
        )[::-1]

    def start(self, number: int) -> None:
        self.db.run(f"UPDATE jobs SET status = 'RUNNING' WHERE number = ? AND {UNFINISHED}", number)

    def count_crash(self, number: int) -> int:
        return self.db.one(
            "UPDATE jobs SET crashes = crashes + 1 WHERE number = ? RETURNING crashes", number
        )[0]

    def end(self, number: int, status: str) -> None:
        sql = f"UPDATE jobs SET status = ?, ended_at = ? WHERE number = ? AND {UNFINISHED}"
        self.db.run(sql, status, time.time(), number)

    def stop_all(self) -> None:
        sql = f"UPDATE jobs SET status = 'STOPPED', ended_at = ? WHERE queue = ? AND {UNFINISHED}"
        self.db.run(sql, time.time(), self.queue)

    def say(self, number: int, line: str) -> None:
        with self.db.transaction():
            details = [*json.loads(self.get(number)["details"]), line][-MOST_DETAILS:]
            self.db.run("UPDATE jobs SET details = ? WHERE number = ?", json.dumps(details), number)

    def progress(self, number: int) -> dict:
        return json.loads(self.get(number)["progress"])

    def advance(self, number: int, **facts: object) -> None:
        self.db.run(
            "UPDATE jobs SET progress = ? WHERE number = ?", json.dumps(self.progress(number) | facts), number
        )
