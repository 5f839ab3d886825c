"""Where atlases come from: a folder of labelled scans, or what a site has submitted."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from proxyseg.lib.api.lessons import dataset_lesson, submitted_lesson
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.errors import ArchiveError, InputError
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.prepare import Lesson
from proxyseg.lib.workspace.disk_cache import DiskCache
from proxyseg.lib.workspace.folder import stamp_path
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import Submitted

CACHE_BYTES = 2 << 30
NEWEST_PER_ORGAN = 30


def folder_atlases(folder: Path, scan: Volume) -> list[Case]:
    """From a data set in nnU-Net's raw layout."""
    dataset, prepared = read_dataset(folder), []
    (home := user_cache_path("proxyseg") / "atlases").mkdir(0o700, parents=True, exist_ok=True)
    for case in dataset.scans:
        key = f"{stamp_path(case.image)}|{stamp_path(case.labelmap)}|{case.naming}|{case.modality}"
        prepared.append(_prepared(DiskCache(home, CACHE_BYTES), key, partial(dataset_lesson, dataset, case)))
    return _fitting(prepared, scan)


def site_atlases(studies: Studies, scan: Volume) -> list[Case]:
    counts: Counter[str] = Counter()
    prepared = []
    for case in reversed(Submitted(studies).cases()):
        if case.modality == scan.modality and any(counts[name] < NEWEST_PER_ORGAN for name in case.organs):
            counts.update(case.organs.keys())
            # One scan that has gone must not stop the rest.
            with suppress(InputError, ArchiveError):
                prepared.append(
                    _prepared(
                        studies.cache, f"atlas|{case.version}", partial(submitted_lesson, studies, case)
                    )
                )
    return _fitting(prepared, scan)


def _prepared(cache: DiskCache, key: str, read: Callable[[], Lesson]) -> Case:
    from proxyseg.lib.methods.atlas.predict import prepare_atlas

    def fill(folder: Path) -> None:
        lesson = read()
        drawn = {name: organ for name, organ in lesson.organs.items() if organ.region}
        prepare_atlas(replace(lesson, name=lesson.scan.fingerprint, organs=drawn)).save(folder)

    return Case.load(cache.get(key, fill))


def _fitting(atlases: Iterable[Case], scan: Volume) -> list[Case]:
    return [
        each
        for each in atlases
        if each.modality == scan.modality and each.name != scan.fingerprint and each.organ_points
    ]
