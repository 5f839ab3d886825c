"""What a trainer would learn from now, or what it is still missing."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.api.models import Models
from proxyseg.lib.imaging.volume import MODALITIES
from proxyseg.lib.workspace.history import History
from proxyseg.lib.workspace.registry import Registry
from proxyseg.lib.workspace.submitted import LEAST_JUDGES, SubmittedCase, patients_with

LEAST_TEACHERS = 2
MOST_TEACHING, MOST_JUDGING = 48, 12
# A new organ that a candidate could not learn waits until this many times the patients teach it.
RETRY_GROWTH = 1.5


@dataclass(frozen=True)
class Syllabus:
    """`organs` are the candidate's, of which `new` were unknown."""

    kind: str
    modality: str
    organs: tuple[str, ...]
    new: dict[str, int]
    teaching: list[SubmittedCase]
    judging: list[SubmittedCase]
    newest: int
    is_news: bool


def syllabuses(
    kind: str, cases: Sequence[SubmittedCase], models: Models, registry: Registry
) -> list[Syllabus]:
    """One for each modality that has enough."""
    found = (
        _syllabus(kind, modality, [each for each in cases if each.modality == modality], models, registry)
        for modality in MODALITIES
    )
    return [each for each in found if each]


def what_is_missing(cases: Sequence[SubmittedCase]) -> str:
    need = (
        f"Training needs one organ submitted for {LEAST_TEACHERS + LEAST_JUDGES} patients of one modality: "
        f"{LEAST_TEACHERS} to learn from, and {LEAST_JUDGES} on whom it was drawn or corrected, to judge by."
    )
    counts: list[tuple] = [
        (
            *map(len, patients_with(organ, [each for each in cases if each.modality == modality])),
            organ,
            modality,
        )
        for organ, modality in sorted({(organ, each.modality) for each in cases for organ in each.organs})
    ]
    if not counts:
        return f"{need} No named structure has been submitted yet."
    teachers, judges, organ, modality = max(counts, key=lambda count: (min(count[:2]), sum(count[:2])))
    return f"{need} Nearest is {organ} on {modality}, with {teachers} to learn from and {judges} to judge by."


def _syllabus(
    kind: str, modality: str, cases: list[SubmittedCase], models: Models, registry: Registry
) -> Syllabus | None:
    reports = registry.reports((kind, modality))
    newest = max((each.version for each in cases), default=0)
    # A suspect label may be the hard case that teaches most, so it stays out only once harm is seen.
    barred = {version for each in reports if each["did_harm"] for version in each["suspects"].values()}
    cases = [each for each in cases if each.version not in barred]
    submitted = dict.fromkeys(organ for each in cases for organ in each.organs)
    counts = {organ: patients_with(organ, cases) for organ in submitted}
    unlearned = {organ: count for each in reports for organ, count in each["unlearned"].items()}
    known = models.organs(kind, modality) if KINDS[kind].knows_organs else tuple(counts)
    judged = tuple(
        organ
        for organ, (teachers, judges) in counts.items()
        if len(teachers)
        >= (LEAST_TEACHERS if organ in known else max(LEAST_TEACHERS, RETRY_GROWTH * unlearned.get(organ, 0)))
        and len(judges) >= LEAST_JUDGES
    )
    if not judged:
        return None
    new = {organ: len(counts[organ][0]) for organ in _in_site_order(judged, registry) if organ not in known}
    organs = (*known, *new)
    teaching = [each for each in cases if not each.held_out and each.organs.keys() & set(organs)]
    judging = [
        each for each in cases if each.held_out and any(marks.can_judge for marks in each.organs.values())
    ]
    return Syllabus(
        kind, modality, organs, new,
        _sample(teaching, organs, MOST_TEACHING), _sample(judging, judged, MOST_JUDGING),
        newest, newest > max((each["newest"] for each in reports), default=0),
    )  # fmt: skip


def _in_site_order(organs: Sequence[str], registry: Registry) -> list[str]:
    return sorted(organs, key=History(registry.db).numbering().__getitem__)


def _sample(cases: list[SubmittedCase], organs: Sequence[str], most: int) -> list[SubmittedCase]:
    """Half the newest, and half spread over the older ones, with a few of every organ."""
    older = cases[: -most // 2]
    chosen = [*older[:: len(older) // (most // 2 + 1) + 1], *cases[-most // 2 :]]
    for organ in organs:
        chosen += [each for each in cases if organ in each.organs][-4:]
    return sorted({each.version: each for each in chosen}.values(), key=lambda each: each.version)
