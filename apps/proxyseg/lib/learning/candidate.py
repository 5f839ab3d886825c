"""Training one candidate from the serving model, and judging it."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.api.lessons import submitted_lesson
from proxyseg.lib.api.models import Models
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.api.training import UNMEASURED, fit, store_case
from proxyseg.lib.engine.loop import Progress
from proxyseg.lib.engine.models import CARD, read_plan, write_plan
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.learning.exams import examine, own_answers
from proxyseg.lib.learning.syllabus import Syllabus
from proxyseg.lib.learning.verdict import Evidence, decide
from proxyseg.lib.measure.overlap import dice
from proxyseg.lib.methods.prepare import Lesson
from proxyseg.lib.output import replacing
from proxyseg.lib.workspace.registry import Registry, in_words
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import SubmittedCase

# The serving model's answer stands in for an organ that nobody drew, so that it is not forgotten.
# A model that is told what to outline has less to forget.
REMEMBERED_TRUST, PROMPTED_TRUST = 0.5, 0.1
# Shares of the full learning rate.
ADAPTING, PROMPTED, EXTENDING, STARTING = 0.05, 0.15, 0.3, 1.0
SUSPECT_DICE = 0.5


@dataclass(frozen=True)
class Candidate:
    """Everything is kept in `folder` as it is done, so that a second run resumes."""

    studies: Studies
    serving: Models
    syllabus: Syllabus
    folder: Path

    @property
    def slot(self) -> tuple[str, str]:
        return self.syllabus.kind, self.syllabus.modality

    def run(self, minutes: float, report: Callable[[Progress], object]) -> dict:
        """The report, once the candidate has been promoted or turned down."""
        registry, notes = Registry(self.studies.db), self.folder / "notes.json"
        if not notes.exists():
            prepared = {
                "parent": registry.state(self.slot)[0],
                "newest": self.syllabus.newest,
            } | self._prepare()
            with replacing(notes) as draft:
                draft.write_text(json.dumps(prepared))
        facts, model = json.loads(notes.read_text()), self.folder / "model"
        has_rival = self.serving.find(*self.slot) is not None
        pace = self._pace(bool(facts["new"]))
        parent = self.serving.folder(*self.slot)
        fit(self.slot[0], self.folder, model, minutes, parent=parent, pace=pace, report=report)

        challenger = self.serving.with_model(*self.slot, model)
        verdict = decide(self._evidence(challenger, facts["suspects"]), facts["new"], has_rival)
        result = facts | {
            "kind": self.slot[0],
            "modality": self.slot[1],
            "version": challenger.nearest(*self.slot).version,
            "minutes": minutes,
            "judged_on": [each.scan for each in self.syllabus.judging],
            "passed": not verdict.objections,
            "did_harm": verdict.did_harm,
            "objections": verdict.objections,
            "scores": verdict.scores,
            "agreement": verdict.agreement,
            "unlearned": {organ: facts["new"][organ] for organ in verdict.unlearned},
        }
        card = (
            (model / CARD).read_text("utf-8").replace(UNMEASURED, f"On held-out patients: {in_words(result)}")
        )
        (model / CARD).write_text(card, "utf-8")
        files = model if result["passed"] else None
        return result | {"serves": registry.add(self.slot, result["version"], facts["parent"], result, files)}

    def _pace(self, has_new_organs: bool) -> float:
        """Slow where there is knowledge that the site's cases cannot give back."""
        if not KINDS[self.slot[0]].knows_organs:
            return PROMPTED
        if not Models(self.serving.base).organs(*self.slot):
            return STARTING
        return EXTENDING if has_new_organs else ADAPTING

    def _prepare(self) -> dict:
        kind, syllabus = self.slot[0], self.syllabus
        plan = read_plan(self.serving.folder(*self.slot), KINDS[kind].plan)
        if KINDS[kind].knows_organs:
            plan = replace(plan, organs=syllabus.organs, modality=syllabus.modality)
        shutil.rmtree(self.folder, ignore_errors=True)
        write_plan(self.folder, plan)
        trust = REMEMBERED_TRUST if KINDS[kind].knows_organs else PROMPTED_TRUST
        trained_on: list[str] = []
        suspects: dict[str, int] = {}
        for number, (case, lesson) in enumerate(self._lessons(syllabus.teaching)):
            opened = OpenScan(lesson.scan, self.serving)
            if _is_suspect(lesson, opened):
                suspects[case.scan] = case.version
            drawn = Region.union(each.region for each in lesson.organs.values())
            remembered = {
                name: replace(answer, trust=trust, remembered=True, region=answer.region - drawn)
                for name, answer in own_answers(kind, opened).items()
            }
            taught = replace(lesson, organs={**remembered, **lesson.organs})
            organs = syllabus.organs if KINDS[kind].knows_organs else tuple(taught.organs)
            store_case(kind, plan, taught, organs, self.folder, number)
            trained_on.append(case.scan)
        if not trained_on:
            raise InputError("None of the submitted scans can be read any more.")
        return {"trained_on": trained_on, "suspects": suspects, "new": syllabus.new}

    def _evidence(self, challenger: Models, suspects: dict[str, int]) -> Evidence:
        evidence, kind = Evidence(), self.slot[0]
        for case, lesson in self._lessons(self.syllabus.judging):
            old, new = OpenScan(lesson.scan, self.serving), OpenScan(lesson.scan, challenger)
            if _is_suspect(lesson, old):
                suspects[case.scan] = case.version
            labelled = {
                name: lesson.organs[name].region
                for name, marks in case.organs.items()
                if marks.can_judge and name in self.syllabus.organs
            }
            # A seed cannot be compared with a seed, so for the locator too `auto` gives the outline.
            answers = own_answers("segmenter" if KINDS[kind].learns_from_clicks else kind, old)
            truths = {name: each.region for name, each in answers.items() if each.region} | labelled
            before, after = examine(kind, old, truths), examine(kind, new, truths)
            for name in before.keys() & after.keys():
                table = evidence.labelled if name in labelled else evidence.unlabelled
                table[name][case.patient].append((before[name], after[name]))
        return evidence

    def _lessons(self, cases: list[SubmittedCase]) -> Iterator[tuple[SubmittedCase, Lesson]]:
        for case in cases:
            try:
                yield case, submitted_lesson(self.studies, case)
            except InputError:
                continue  # the catalogue lists it under problems


def _is_suspect(lesson: Lesson, opened: OpenScan) -> bool:
    """`auto` has found the organ, and the label is mostly something else."""
    found = opened.prepare_clicks()
    return any(
        found.get(name) and not each.partly and (dice(found[name], each.region) or 0) < SUSPECT_DICE
        for name, each in lesson.organs.items()
    )
