"""A round: each trainer that was asked for, on each modality that has enough data."""

import shutil
from functools import partial

from proxyseg.lib.api.models import SiteModels
from proxyseg.lib.engine.loop import Progress
from proxyseg.lib.errors import InputError
from proxyseg.lib.learning.candidate import Candidate
from proxyseg.lib.learning.jobs import RUNS, TRAIN, Jobs
from proxyseg.lib.learning.syllabus import syllabuses, what_is_missing
from proxyseg.lib.workspace.registry import in_words
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import Submitted

DONE_BEFORE_JUDGING = 0.95


def run_round(studies: Studies, site: SiteModels, number: int, request: dict) -> None:
    """`request["minutes"]` gives each trainer's budget. An `automatic` round skips those with no new data."""
    jobs, cases = Jobs(studies.db, TRAIN), Submitted(studies).cases()
    done = jobs.progress(number).get("done", [])
    for place, (kind, minutes) in enumerate(request["minutes"].items()):
        found = syllabuses(kind, cases, site.current(), site.registry)
        if not (found or request.get("automatic")):
            raise InputError(what_is_missing(cases))
        # With nothing new, a person who asks still gets a training.
        wanted = [each for each in found if each.is_news] or ([] if request.get("automatic") else found)
        for syllabus in wanted:
            if (name := f"{kind} for {syllabus.modality}") in done:
                continue
            jobs.advance(number, training=name, share=place / len(request["minutes"]))
            jobs.say(number, f"Training the {name} on {len(syllabus.teaching)} cases.")
            folder = studies.db.folder / RUNS / f"{number}-{kind}-{syllabus.modality}"
            candidate = Candidate(studies, site.current(), syllabus, folder)
            report = candidate.run(
                minutes, partial(_report, jobs, number, place, request["minutes"], minutes)
            )
            outcome = (
                "serves now"
                if report["serves"]
                else "passed, but another is chosen"
                if report["passed"]
                else "failed"
            )
            jobs.say(number, f"The {name}, {report['version']}, {outcome}: {in_words(report)}")
            jobs.advance(number, done=(done := [*done, name]))
            shutil.rmtree(folder)
    jobs.advance(number, share=1)


def _report(jobs: Jobs, number: int, place: int, trainers: dict, minutes: float, progress: Progress) -> None:
    share = (place + DONE_BEFORE_JUDGING * min(1, progress.seconds / 60 / minutes)) / len(trainers)
    if share > jobs.progress(number)["share"] + 0.005:
        jobs.advance(number, share=share)
