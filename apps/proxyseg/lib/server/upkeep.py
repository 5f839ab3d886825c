"""What the server does between requests: notice new scans, send labels on, and keep training going."""

import logging
import threading
import time
from collections.abc import Callable

from proxyseg.lib.errors import ArchiveError
from proxyseg.lib.learning.coach import Coach
from proxyseg.lib.workspace.archive import Archive
from proxyseg.lib.workspace.studies import Studies

logger = logging.getLogger(__name__)

FOLDER_SECONDS = 1
JOB_SECONDS = 0.5
ARCHIVE_SECONDS = 5
FIRST_LISTING_SECONDS = 2
# However large the studies, listing them takes no more than a twentieth of the time.
REST_FACTOR = 20


class Upkeep:
    def __init__(self, studies: Studies, coach: Coach) -> None:
        self.studies, self.coach, self.is_started = studies, coach, False
        self._is_archive = isinstance(studies.store, Archive)
        self._wanted, self._listed = threading.Event(), threading.Event()

    def start(self) -> None:
        self.is_started = True
        self.studies.db.clear_scratch()
        self.coach.later(self.coach.submitted.feedback.forget_unsubmitted)
        _repeat(self.coach.tend, JOB_SECONDS)
        if self._is_archive:
            _repeat(self._list, ARCHIVE_SECONDS, REST_FACTOR, only_after=self._wanted)
            _repeat(self.studies.send_unsent, ARCHIVE_SECONDS)
        else:
            _repeat(self._list, FOLDER_SECONDS, REST_FACTOR)
            _repeat(self.studies.check_one_changed, FOLDER_SECONDS, 1)
            self.want_listing()

    def want_listing(self) -> None:
        """An archive is asked only while clients are. The first listing is worth a short wait."""
        self._wanted.set()
        self._listed.wait(FIRST_LISTING_SECONDS)
        self._listed.set()

    def _list(self) -> None:
        try:
            self.studies.store.refresh()
        except ArchiveError as error:
            logger.warning("%s", error)
        self._listed.set()


def _repeat(
    job: Callable[[], object],
    seconds: float,
    rest_factor: float = 0,
    only_after: threading.Event | None = None,
) -> None:
    def run() -> None:
        while only_after is None or only_after.wait():
            if only_after:
                only_after.clear()
            started = time.thread_time()
            try:
                job()
            except Exception:
                logger.exception("Background work failed, and will be tried again.")
            time.sleep(min(60, max(seconds, rest_factor * (time.thread_time() - started))))

    threading.Thread(target=run, name="upkeep", daemon=True).start()
