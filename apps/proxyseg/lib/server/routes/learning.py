"""Training and scoring, with the stock server's routes and replies."""

import time
from contextlib import suppress
from sqlite3 import Row
from typing import Any

from fastapi import APIRouter, HTTPException

from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.errors import InputError, NotFoundError
from proxyseg.lib.learning.coach import Runner
from proxyseg.lib.server.app import ProxySegApp
from proxyseg.lib.server.options import MOST_MINUTES
from proxyseg.lib.server.routes.common import App, Params
from proxyseg.lib.server.trainers import SCORING, as_task

router = APIRouter(include_in_schema=False)
MOST_LISTED = 100


@router.post("/train/")
def train_all(app: App, params: Params = None, run_sync: bool = False) -> dict:
    """OHIF's button. Options come under each trainer's name."""
    given = params or {}
    minutes = {
        kind: _minutes(app, given[kind] if isinstance(given.get(kind), dict) else given) for kind in KINDS
    }
    task = _reply(app.coach.training, app.coach.train(minutes), run_sync)
    return {kind: {"result": task, "detail": None} for kind in KINDS}


@router.post("/train/{name}")
def train(app: App, name: str, params: Params = None, run_sync: bool = False, enqueue: bool = False) -> dict:
    if name not in KINDS:
        raise NotFoundError(f"There is no trainer {name!r:.80}. The trainers are {', '.join(KINDS)}.")
    minutes = _minutes(app, params or {})
    if app.coach.training.jobs.active() and not enqueue:
        raise HTTPException(429, "A training is running already. Stop it, or add ?enqueue=true.")
    return _reply(app.coach.training, app.coach.train({name: minutes}), run_sync)


@router.post("/scoring/")
@router.post("/scoring/{name}")
def score(app: App, name: str = "", run_sync: bool = False) -> dict:
    if name and name not in SCORING:
        raise NotFoundError(f"There is no scoring method {name!r:.80}. There is {', '.join(SCORING)}.")
    runner = app.coach.scoring
    task = _reply(runner, runner.jobs.active() or runner.jobs.add({}), run_sync)
    return task if name else {each: {"result": task, "detail": None} for each in SCORING}


@router.get("/train/")
def training_status(app: App, all: bool = False, check_if_running: bool = False) -> Any:
    return _status(app.coach.training, all, check_if_running)


@router.get("/scoring/")
def scoring_status(app: App, all: bool = False, check_if_running: bool = False) -> Any:
    return _status(app.coach.scoring, all, check_if_running)


@router.delete("/train/")
def stop_training(app: App) -> dict | None:
    return as_task(job) if (job := app.coach.training.stop()) else None


@router.delete("/scoring/")
def stop_scoring(app: App) -> dict | None:
    return as_task(job) if (job := app.coach.scoring.stop()) else None


def _minutes(app: ProxySegApp, params: dict) -> float:
    given = params.get("minutes")
    with suppress(ValueError):
        if (
            0
            < (minutes := app.options.train_minutes if given in (None, "") else float(str(given)))
            <= MOST_MINUTES
        ):
            return minutes
    raise InputError(f"minutes must be a number above 0 and up to {MOST_MINUTES}, not {given!r:.40}.")


def _reply(runner: Runner, job: Row, wait: bool) -> dict:
    while wait and not (job := runner.jobs.get(job["number"]))["ended_at"]:
        time.sleep(0.2)
    return as_task(job)


def _status(runner: Runner, every: bool, only_running: bool) -> Any:
    active, recent = (
        runner.jobs.active(),
        [] if only_running else runner.jobs.recent(MOST_LISTED if every else 1),
    )
    if not (active or recent):
        raise HTTPException(
            404, f"No {runner.jobs.queue} task {'is running' if only_running else 'has run'}."
        )
    return [as_task(job) for job in recent] if every and recent else as_task(active or recent[-1])
