"""Trainers, scoring and strategies, as MONAI Label's clients see them."""

import json
import time
from datetime import datetime, timedelta
from sqlite3 import Row
from statistics import fmean

from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.learning.coach import Coach
from proxyseg.lib.server.offers import STRATEGIES
from proxyseg.lib.workspace.registry import in_words

SCORING = {"usefulness": "Uncertainty, and distance from the labelled scans"}


def learning_info(coach: Coach, minutes: float) -> dict:
    """The parts of /info. Clients draw their bars from the first trainer, so each reports the whole round."""
    latest = {
        model["kind"]: json.loads(model["report"]) for model in coach.site.registry.all() if model["serves"]
    }
    job = coach.training.jobs.active() or next(iter(coach.training.jobs.recent(1)), None)
    stats: dict[str, dict] = {kind: {} for kind in KINDS}
    for kind, own in stats.items():
        own |= _progress(job) if job else {}
        if report := latest.get(kind):
            own |= {
                "best_metric": fmean(s[1] for s in report["scores"].values()),
                "summary": in_words(report),
            }
    # Slicer reads an option back as the type that it was given, and an int would refuse "0.5".
    config = {"minutes": float(minutes)}
    return {
        "trainers": {
            name: {"description": kind.description, "config": config} for name, kind in KINDS.items()
        },
        "train_stats": stats,
        "strategies": {name: {"description": words} for name, (words, _) in STRATEGIES.items()},
        "scoring": {name: {"description": words} for name, words in SCORING.items()},
    }


def as_task(job: Row) -> dict:
    """In the form of the stock server's tasks."""
    request = json.loads(job["request"])
    kinds = list(request.get("minutes", ()))
    times = {"start_ts": job["started_at"], "end_ts": job["ended_at"]}
    return {
        "id": str(job["number"]),
        "status": job["status"],
        "request": {"model": kinds[0], "minutes": request["minutes"][kinds[0]]}
        if len(kinds) == 1
        else request,
        # Slicer's Stop button reads the last line, and fails if there is none.
        "details": json.loads(job["details"]) or [job["status"]],
        **{key: f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}" for key, at in times.items() if at},
    }


def _progress(job: Row) -> dict:
    progress, seconds = json.loads(job["progress"]), (job["ended_at"] or time.time()) - job["started_at"]
    running = {} if job["ended_at"] else {"training": progress.get("training", "")}
    # Slicer takes a `total_time` to mean that the last epoch is over.
    ended = {"total_time": str(timedelta(seconds=round(seconds)))} if job["ended_at"] else {}
    return {"epoch": round(100 * progress.get("share", 0)), "total_epochs": 100, **running, **ended}
