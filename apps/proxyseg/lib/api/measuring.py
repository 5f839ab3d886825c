"""The verbs that turn labels into numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from proxyseg.lib.api.files import Names, StrPath, read_labels, read_scan
from proxyseg.lib.api.segmenting import segment
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files import reader
from proxyseg.lib.imaging.files.dataset import report_faults, scans_by_case
from proxyseg.lib.imaging.files.naming import Naming, case_name
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.preview import draw_preview
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.measure.comparison import CaseComparison, Comparison, compare_case, match_names
from proxyseg.lib.measure.features import Features, check_bin_width, describe_bins, measure_labels
from proxyseg.lib.measure.overlap import METRICS, TOLERANCE_MM
from proxyseg.lib.measure.tables import MEASUREMENT_COLUMNS, write_csv
from proxyseg.lib.output import check_destination

MOST_OVERLAYS = 12
UNKNOWN_MAKER = "not recorded in the label files"


def measure(
    image: StrPath | Volume,
    labels: StrPath | Labels | None = None,
    *,
    names: Names = None,
    csv: StrPath | None = None,
    report: StrPath | None = None,
    bin_width: float | None = None,
    series: str | None = None,
    modality: str | None = None,
    models: StrPath | None = None,
    workspace: StrPath | None = None,
) -> dict[str, Features]:
    """`{organ: {feature: value}}` for the structures that are present. Without labels, segment first."""
    check_bin_width(bin_width)
    scan = read_scan(image, series=series, modality=modality)
    found = (
        segment(scan, models=models, workspace=workspace)
        if labels is None
        else read_labels(labels, scan, names=names)
    )
    _check_outputs((csv, report), (*scan.files, *found.files))
    measured = measure_labels(found, scan, bin_width)
    if csv:
        write_csv(
            Path(csv), MEASUREMENT_COLUMNS, ({"organ": organ, **each} for organ, each in measured.items())
        )
    if report:
        from proxyseg.lib.measure.report import write_measurement_report  # plotting is slow to import

        settings = {
            "Model": found.made_by or UNKNOWN_MAKER,
            "Scan": f"{scan.modality}, {scan.grid.size_text} voxels of {scan.grid.spacing_text}",
            "Histogram bins": describe_bins(scan, bin_width),
        }
        name = "a scan" if isinstance(image, Volume) else case_name(Path(image).absolute().name)
        write_measurement_report(Path(report), name, measured, draw_preview(scan, found), settings)
    return measured


@dataclass(frozen=True)
class _Pair:
    predicted: Path | Labels
    truth: Path | Labels
    image: Path | Volume | None


def compare(
    predicted: StrPath | Labels,
    truth: StrPath | Labels,
    images: StrPath | Volume | None = None,
    *,
    organs: Sequence[str] | None = None,
    names: Names = None,
    truth_names: Names = None,
    tolerance_mm: float = TOLERANCE_MM,
    bin_width: float | None = None,
    csv: StrPath | None = None,
    report: StrPath | None = None,
) -> Comparison:
    """Compare two label files, or two folders of them. `images` adds intensity features."""
    check_bin_width(bin_width)
    if not 0 <= tolerance_mm < np.inf:
        raise InputError(f"The tolerance must be zero or more millimetres, not {tolerance_mm}.")
    pairs, skipped = _pair_up(
        *(
            each if isinstance(each, Labels | Volume | None) else Path(each)
            for each in (predicted, truth, images)
        )
    )
    _check_outputs(
        (csv, report),
        [each for pair in pairs.values() for each in vars(pair).values() if isinstance(each, Path)],
    )
    namings = Naming.parse(names), Naming.parse(truth_names or names)
    cases: dict[str, CaseComparison] = {}
    assumed = set()
    for name, pair in tqdm(pairs.items(), "Comparing", leave=False, disable=len(pairs) < 2 or None):
        try:
            ours, theirs, scan = _load(pair, namings)
        except InputError as error:
            if len(pairs) == 1:
                raise
            skipped[name] = str(error)
            continue
        for side, labels in enumerate((ours, theirs)):
            if labels.guessed and labels.regions and side not in assumed:
                assumed.add(side)
                reader.announce_guess(labels)
        cases[name] = compare_case(ours, theirs, scan, organs, tolerance_mm, bin_width)
    comparison = Comparison(cases, skipped)
    if not cases:
        report_faults(
            "The pair of folders",
            [f"{name}: {why}" for name, why in skipped.items()] or ["They hold no labels."],
        )
    if not comparison.organs:
        raise InputError("There is nothing to compare: the truth holds none of the organs.")
    if csv:
        rows = (
            {"case": name, "organ": organ, **each}
            for name, case in cases.items()
            for organ, each in case.metrics.items()
        )
        write_csv(Path(csv), ("case", "organ", *METRICS), rows)
    if report:
        from proxyseg.lib.measure.report import write_comparison_report  # plotting is slow to import

        overlays = {}
        for name in comparison.worst_first[:MOST_OVERLAYS]:
            ours, theirs, scan = _load(pairs[name], namings)
            blank = Volume(np.broadcast_to(np.int16(-1000), theirs.grid.shape), theirs.grid, "CT")
            overlays[name] = draw_preview(scan or blank, match_names(ours, theirs, organs), reference=theirs)
        settings = {
            "Model": "; ".join(sorted({case.made_by or UNKNOWN_MAKER for case in cases.values()})),
            "Surface Dice tolerance": f"{tolerance_mm:g} mm",
            "Histogram bins": describe_bins(scan, bin_width) if scan else "none, since no images were given",
        }
        write_comparison_report(Path(report), comparison, overlays, settings)
    return comparison


def _check_outputs(outputs: Sequence[StrPath | None], inputs: Sequence[Path]) -> None:
    for output in filter(None, outputs):
        check_destination(Path(output), inputs)


def _pair_up(predicted: Any, truth: Any, images: Any) -> tuple[dict[str, _Pair], dict[str, str]]:
    folders = [isinstance(each, Path) and each.is_dir() for each in (predicted, truth)]
    if not any(folders):
        return {
            case_name(truth.name) if isinstance(truth, Path) else "case": _Pair(predicted, truth, images)
        }, {}
    if not all(folders) or not (images is None or (isinstance(images, Path) and images.is_dir())):
        raise InputError(
            "Give files for the prediction, the truth and the images, or folders for all of them."
        )
    # An nnU-Net data set keeps its images beside its labels.
    home = truth.absolute()
    images = images or (
        beside
        if (beside := home.with_name(home.name.replace("labels", "images", 1))) != home and beside.is_dir()
        else None
    )
    faults: list[str] = []
    ours, theirs, scans = (
        scans_by_case(folder, faults) if folder else {} for folder in (predicted, truth, images)
    )
    report_faults("The pair of folders", faults)
    skipped = dict.fromkeys(sorted(theirs.keys() - ours.keys()), "It has no prediction.")
    skipped |= dict.fromkeys(sorted(ours.keys() - theirs.keys()), "It has no truth.")
    return {
        name: _Pair(ours[name], path, scans.get(name)) for name, path in theirs.items() if name in ours
    }, skipped


def _load(pair: _Pair, namings: tuple[Naming, Naming]) -> tuple[Labels, Labels, Volume | None]:
    scan = None if pair.image is None else read_scan(pair.image)
    ours, theirs = (
        reader.read_labels(each, scan, naming) if isinstance(each, Path) else read_labels(each, scan)
        for each, naming in zip((pair.predicted, pair.truth), namings, strict=True)
    )
    # A cropped truth must not crop away what was predicted beyond it.
    grid = scan.grid if scan else theirs.grid.extended_over(ours.grid)
    return ours.onto(grid), theirs.onto(grid), scan
