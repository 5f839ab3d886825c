"""Labels and one table of measurements for any number of scans."""

import hashlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tqdm import tqdm

from proxyseg import __version__
from proxyseg.lib.api.files import StrPath, read_scan
from proxyseg.lib.api.models import Models, choose_models
from proxyseg.lib.api.scan_list import Listed, read_scan_list
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.engine.models import PLAN, WEIGHTS
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.naming import read_json
from proxyseg.lib.imaging.files.writer import FORMATS, choose_format, write_labels
from proxyseg.lib.measure.features import check_bin_width, measure_labels
from proxyseg.lib.measure.plausibility import concerns
from proxyseg.lib.measure.tables import MEASUREMENT_COLUMNS, write_csv
from proxyseg.lib.output import replacing
from proxyseg.lib.workspace.database import Workspace
from proxyseg.lib.workspace.folder import Folder, stamp_path

RECORD = "cohort.json"
# The network has all the cores; the other threads read, measure and write meanwhile.
MOST_LOCAL_THREADS = 4


@dataclass(frozen=True)
class Case:
    scan: Listed
    stamp: str
    labels: Path
    record: Path


@dataclass(frozen=True)
class CohortResult:
    table: Path
    measured: int
    reused: int
    flagged: int
    failures: dict[str, str]


def cohort(
    scans: StrPath,
    output: StrPath,
    *,
    scheduler: str | None = None,
    format: str = "nifti",
    bin_width: float | None = None,
    modality: str | None = None,
    models: StrPath | None = None,
    workspace: StrPath | None = None,
) -> CohortResult:
    """Segment and measure a folder of scans or a CSV list of them. The same call again resumes."""
    source, out = Path(scans), Path(output).absolute()
    check_bin_width(bin_width)
    extension = choose_format(Path(), format).extensions[0]
    if not source.exists():
        raise InputError(f"{source}: There is no such file or folder.")
    listed = [] if source.is_dir() else read_scan_list(source)
    settings = {"format": format.lower(), "bin_width": bin_width, "modality": modality}
    made_by = _pin(out, source, settings, choose_models(models, workspace) if models or workspace else None)
    found, failures = _find_in_folder(source, out) if source.is_dir() else _stamp_all(listed)
    if not (found or failures):
        raise InputError(f"There are no scans in {source}.")
    cases = _place(found, out, extension)
    waiting = [case for case in cases if not _is_done(case)]

    with _executor(scheduler) as executor:
        jobs = {executor.submit(_process, case, out, made_by, settings): case for case in waiting}
        progress = tqdm(
            as_completed(jobs), "Scans", len(cases), initial=len(cases) - len(waiting), unit="scan"
        )
        for job in progress:
            # Dask cancels every job when its scheduler goes.
            if job.cancelled():
                raise ConnectionError("The Dask scheduler was lost. The same command again resumes.")
            if error := job.exception():
                cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                failures[jobs[job].scan.id] = cause
                # What was made from the file's earlier contents must not pass for a result.
                jobs[job].labels.unlink(missing_ok=True)
            del jobs[job]

    done = [case for case in cases if case.scan.id not in failures]
    flagged: set[str] = set()

    def rows() -> Iterator[dict]:
        for case in done:
            for row in read_json(case.record)["rows"]:
                flagged.update([case.scan.id] if row["check"] else [])
                yield row | {
                    "case": case.scan.id,
                    "model": made_by,
                    "labels": case.labels.relative_to(out).as_posix(),
                }

    write_csv(
        table := out / "measurements.csv", ("case", *MEASUREMENT_COLUMNS, "check", "model", "labels"), rows()
    )
    failures = dict(sorted(failures.items()))
    write_csv(out / "failures.csv", ("case", "cause"), ({"case": k, "cause": v} for k, v in failures.items()))
    return CohortResult(table, len(done), len(cases) - len(waiting), len(flagged), failures)


def _pin(out: Path, source: Path, settings: dict, models: Models | None) -> str:
    """Copy the model into the output, so that an upgrade midway cannot mix versions."""
    modality = (settings["modality"] or "CT").upper()
    if (out / RECORD).exists():
        record = read_json(out / RECORD)
        if record["settings"] != settings or (models and _describe(models, modality) != record["model"]):
            raise InputError(
                f"{out} was begun with {record['model']} and {record['settings']}. "
                "Keep to those, or choose another folder."
            )
        return record["model"]
    ours = ("labels", "measurements.csv", "failures.csv")
    if source.absolute() == out or any((out / name).exists() for name in ours):
        raise InputError(f"{out} holds files that a cohort would overwrite or mix with. Choose a new folder.")
    chosen = models or Models()
    record = {"model": _describe(chosen, modality), "proxyseg": __version__, "settings": settings}
    for name in (PLAN, WEIGHTS):
        with replacing(out / "model" / "segmenter" / name) as draft:
            shutil.copyfile(chosen.folder("segmenter", modality) / name, draft)
    with replacing(out / RECORD) as draft:
        draft.write_text(json.dumps(record, indent=2) + "\n")
    return record["model"]


def _find_in_folder(root: Path, out: Path) -> tuple[list[tuple[Listed, str]], dict[str, str]]:
    folder = Folder(root, Workspace(out / ".progress" / "index"), skip=[out])
    folder.refresh()
    found, failures = [], folder.catalogue.problems()
    for scan_id in folder.catalogue.ids():
        try:
            source = folder.source(folder.catalogue.get(scan_id))
            found.append((Listed(scan_id, source.path, source.series), source.stamp))
        except InputError as error:
            failures[scan_id] = str(error)
    return found, failures


def _stamp_all(listed: list[Listed]) -> tuple[list[tuple[Listed, str]], dict[str, str]]:
    found, failures = [], {}
    for scan in listed:
        try:
            found.append((scan, stamp_path(scan.path)))
        except (OSError, ValueError) as error:
            failures[scan.id] = f"{scan.path}: {getattr(error, 'strerror', error)}."
    return found, failures


def _place(found: list[tuple[Listed, str]], out: Path, extension: str) -> list[Case]:
    """Files are named after ids, with a mark where an id is no safe or distinct file name."""
    spellings = Counter(scan.id.casefold() for scan, _ in found)
    cases = []
    for scan, stamp in found:
        name = re.sub(r'^\.|[/\\:*?"<>|\x00-\x1f]', "_", scan.id)[:60]
        if name != scan.id or spellings[scan.id.casefold()] > 1:
            name += "-" + hashlib.sha256(scan.id.encode()).hexdigest()[:8]
        labels, record = out / "labels" / f"{name}{extension}", out / ".progress" / f"{name}.json"
        cases.append(Case(scan, f"{stamp} {scan.series} {scan.modality}", labels, record))
    return cases


def _is_done(case: Case) -> bool:
    with suppress(OSError, InputError):
        record = read_json(case.record)
        return record["stamp"] == case.stamp and (case.labels.exists() or not record["has_labels"])
    return False


@contextmanager
def _executor(scheduler: str | None) -> Iterator[Executor]:
    if scheduler is None:
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_LOCAL_THREADS))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}.") from error
    with client:
        yield client.get_executor(pure=False)


def _describe(models: Models, modality: str = "CT") -> str:
    return f"segmenter {models.nearest('segmenter', modality).version}"


@lru_cache(maxsize=1)
def _pinned_models(folder: Path, made_by: str) -> Models:
    models = Models(folder)
    if _describe(models) != made_by:
        raise InputError(f"The model in {folder} is no longer {made_by}.")
    return models


def _process(case: Case, out: Path, made_by: str, settings: dict) -> None:
    """On a worker, which must see the same files. The record is written last: it means done."""
    case.record.unlink(missing_ok=True)
    listed = case.scan
    scan = read_scan(listed.path, series=listed.series, modality=listed.modality or settings["modality"])
    labels = OpenScan(scan, _pinned_models(out / "model", made_by)).segment()
    measured = measure_labels(labels, scan, settings["bin_width"])
    has_labels = bool(labels.present) or FORMATS[settings["format"]].may_be_empty
    if has_labels:
        write_labels(labels, case.labels, scan, settings["format"])
    else:
        case.labels.unlink(missing_ok=True)
    notes = concerns(labels, measured)
    rows = [
        {"organ": organ, **measured.get(organ, {}), "check": "; ".join(notes[organ])}
        for organ in labels.regions
    ]
    with replacing(case.record) as draft:
        draft.write_text(json.dumps({"stamp": case.stamp, "has_labels": has_labels, "rows": rows}))
