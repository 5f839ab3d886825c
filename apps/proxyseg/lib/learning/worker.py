"""The process in which a job runs. It ends when its standard input closes, as it does if the server dies."""

import json
import os
import sys
import threading
from pathlib import Path

import psutil
from pydantic import TypeAdapter


def yield_to_annotators() -> None:
    """Threads that start later inherit this, so it comes before torch is imported."""
    if sys.platform == "linux":
        os.nice(19)
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    else:
        psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))


def _end_with_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_server, daemon=True).start()
    yield_to_annotators()

    from proxyseg.lib.api.models import SiteModels
    from proxyseg.lib.errors import ArchiveError, InputError
    from proxyseg.lib.learning.jobs import SCORING, TRAIN, Jobs
    from proxyseg.lib.learning.rounds import run_round
    from proxyseg.lib.learning.scoring import run_scoring
    from proxyseg.lib.workspace.archive import ArchiveSettings
    from proxyseg.lib.workspace.studies import Studies

    archive = TypeAdapter(ArchiveSettings).validate_python(order["archive"])
    studies = Studies.of(Path(order["workspace"]), archive)
    studies.cache.limit_bytes = order["cache_bytes"]
    jobs, number = Jobs(studies.db, order["queue"]), order["number"]
    site = SiteModels(studies.db, order["models"] and Path(order["models"]))
    try:
        {TRAIN: run_round, SCORING: run_scoring}[jobs.queue](
            studies, site, number, json.loads(jobs.get(number)["request"])
        )
    except (InputError, ArchiveError, FloatingPointError) as error:
        jobs.say(number, str(error))
        jobs.end(number, "ERROR")
    else:
        jobs.end(number, "DONE")


if __name__ == "__main__":
    main()
