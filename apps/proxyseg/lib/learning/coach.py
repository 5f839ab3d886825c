"""The server's side of learning: it takes in feedback, starts rounds, and watches their processes."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from sqlite3 import Row

from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.api.models import SiteModels
from proxyseg.lib.errors import ArchiveError, InputError
from proxyseg.lib.learning.jobs import RUNS, SCORING, TRAIN, Jobs
from proxyseg.lib.learning.syllabus import syllabuses, what_is_missing
from proxyseg.lib.workspace.archive import ArchiveSettings
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import Submitted

logger = logging.getLogger(__name__)

MOST_CRASHES = 3
MOST_READ_HERE = 4
# Submits that come this close together go into one round.
QUIET_SECONDS = 5


class Runner:
    """Keeps one process running for a queue's oldest job, and starts it again after a crash."""

    def __init__(self, jobs: Jobs, order: dict) -> None:
        self.jobs, self.order = jobs, order
        self._running: tuple[int, subprocess.Popen] | None = None
        self._lock = threading.Lock()

    def tend(self) -> None:
        with self._lock:
            if self._running:
                number, process = self._running
                if process.poll() is None:
                    return
                self._reap()
                if self.jobs.get(number)["status"] == "RUNNING":
                    self.jobs.say(number, f"The process ended with status {process.returncode}.")
                    if self.jobs.count_crash(number) >= MOST_CRASHES:
                        self.jobs.end(number, "ERROR")
            if job := self.jobs.active():
                self._start(job["number"])

    def stop(self) -> Row | None:
        with self._lock:
            job = self.jobs.active()
            self.jobs.stop_all()
            self._reap()
        return job and self.jobs.get(job["number"])

    def _start(self, number: int) -> None:
        # Threads that spin while they wait would take the cores from the annotators all the same.
        environment = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}
        command = [sys.executable, "-P", "-m", "proxyseg.lib.learning.worker"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, text=True)
        self._running = number, process
        # The order may hold the archive's password, which must not show among a process's arguments.
        print(
            json.dumps(self.order | {"queue": self.jobs.queue, "number": number}),
            file=process.stdin,
            flush=True,
        )
        self.jobs.start(number)

    def _reap(self) -> None:
        if self._running:
            self._running[1].kill()
            self._running[1].communicate()
            self._running = None


class Coach:
    """With `minutes`, a round starts by itself whenever there is new data."""

    def __init__(
        self, studies: Studies, site: SiteModels, archive: ArchiveSettings, minutes: float | None
    ) -> None:
        self.db, self.site, self.minutes = studies.db, site, minutes
        self.submitted = Submitted(studies)
        base = site.current().base
        order = {
            "workspace": str(self.db.folder),
            "archive": asdict(archive),
            "cache_bytes": studies.cache.limit_bytes,
            "models": base and str(base.absolute()),
        }
        self.training, self.scoring = (Runner(Jobs(self.db, queue), order) for queue in (TRAIN, SCORING))
        # One thread keeps feedback in order, and off the path of a click.
        self._clerk = ThreadPoolExecutor(1, "feedback")

    def later(self, work: Callable[..., object], *arguments: object) -> None:
        self._clerk.submit(work, *arguments).add_done_callback(_log_failure)

    def catch_up(self) -> None:
        self._clerk.submit(lambda: None).result()

    def train(self, minutes: Mapping[str, float]) -> Row:
        """Queue a round of those trainers, or say what is missing."""
        if not self._ready(list(minutes)):
            raise InputError(what_is_missing(self.submitted.noted()))
        job = self.training.jobs.add({"minutes": minutes})
        self.training.tend()
        return self.training.jobs.get(job["number"])

    def tend(self) -> None:
        if self.minutes and not self.training.jobs.active():
            self._consider_round()
        self.training.tend()
        self.scoring.tend()
        if not self.training.jobs.active():
            for leftover in (self.db.folder / RUNS).glob("*"):
                if self.training.jobs.get(int(leftover.name.split("-")[0]))["ended_at"]:
                    shutil.rmtree(leftover, ignore_errors=True)

    def _consider_round(self) -> None:
        latest = self.submitted.latest_version()
        if latest > int(self.db.setting("trained_up_to", "0")):
            if (
                time.time() - self.db.one("SELECT saved_at FROM versions WHERE number = ?", latest)[0]
                < QUIET_SECONDS
            ):
                return
            is_worth_it = self._ready(list(KINDS), only_news=True)
            with self.db.transaction():
                self.db.set_setting("trained_up_to", str(latest))
                if is_worth_it:
                    self.training.jobs.add({"minutes": dict.fromkeys(KINDS, self.minutes), "automatic": True})
        # What is useful to label changes with every model, and with every label.
        for job in self.training.jobs.recent(1):
            if job["status"] == "DONE" and job["number"] > int(self.db.setting("scored_after", "0")):
                self.db.set_setting("scored_after", str(job["number"]))
                self.scoring.jobs.add({})

    def _ready(self, kinds: list[str], only_news: bool = False) -> bool:
        self.catch_up()
        if len(self.submitted.unread()) > MOST_READ_HERE:
            return True  # as far as can be told without a long wait
        cases, models = self.submitted.cases(), self.site.current()
        found = (each for kind in kinds for each in syllabuses(kind, cases, models, self.site.registry))
        return any(each.is_news or not only_news for each in found)


def _log_failure(done: Future) -> None:
    if (error := done.exception()) and not isinstance(error, InputError | ArchiveError):
        logger.error("Feedback could not be stored.", exc_info=error)
