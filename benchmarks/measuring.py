"""How well measurements from `auto` agree with the truth, and how fast they come."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch
from monai import metrics

import proxyseg
from common import (
    chosen_cases,
    median_seconds,
    parser_for,
    print_machine,
    print_markdown,
    timed,
    write_with_slices,
)
from proxyseg.lib.engine.findings import SOLID_ORGANS
from proxyseg.lib.measure.comparison import Comparison, compare_case
from proxyseg.lib.measure.features import FEATURES
from proxyseg.lib.measure.overlap import TOLERANCE_MM, surface_metrics
from proxyseg.lib.measure.tables import agreement_table, marked, metrics_table, shown

COHORT = 24


def agreement(cases):
    compared = {}
    for case in cases:
        scan, truth = case.read()
        compared[case.name] = compare_case(proxyseg.segment(scan), truth, scan, SOLID_ORGANS)
    comparison = Comparison(compared)
    print_markdown(metrics_table(comparison.means))
    print_markdown(agreement_table(comparison, ["volume_ml"]))
    figures = comparison.agreement
    rows = [
        [marked(feature), *(shown(figures[organ][feature]["icc"]) for organ in SOLID_ORGANS)]
        for feature in FEATURES[1:]
    ]
    print_markdown([["ICC", *SOLID_ORGANS], *rows])


def monai_surface(predicted, truth, spacing):
    options = {"include_background": True, "spacing": spacing}
    with warnings.catch_warnings(action="ignore"):
        metrics.compute_hausdorff_distance(predicted, truth, percentile=95, **options)
        metrics.compute_average_surface_distance(predicted, truth, symmetric=True, **options)
        metrics.compute_surface_dice(predicted, truth, [TOLERANCE_MM], **options)


def speed(case):
    scan, truth = case.read()
    predicted = proxyseg.segment(scan)
    ours = theirs = 0
    for organ in SOLID_ORGANS:
        ours += timed(
            lambda organ=organ: surface_metrics(
                predicted.regions[organ], truth.regions[organ], scan.grid, TOLERANCE_MM
            )
        )
        pair = [torch.from_numpy(each[organ])[None, None] for each in (predicted, truth)]
        theirs += timed(lambda pair=pair: monai_surface(*pair, scan.grid.spacing.tolist()))
    return [
        [
            "Measuring eight organs, beyond reading",
            f"{median_seconds(lambda: proxyseg.measure(scan, truth)):.2f} s",
        ],
        ["Three surface metrics of four organs", f"{theirs / ours:.0f} times MONAI's speed ({ours:.2f} s)"],
    ]


def throughput(cases, scratch):
    for number, case in enumerate(cases):
        write_with_slices(case.read()[0], 150, scratch / f"{number}.nii.gz")
    memory = []
    for count in (COHORT // 3, COHORT):
        lines = (f"{number},{number % len(cases)}.nii.gz" for number in range(count))
        (scratch / "list.csv").write_text("\n".join(["id,path", *lines]))
        seconds = timed(lambda count=count: proxyseg.cohort(scratch / "list.csv", scratch / f"out{count}"))
        memory.append(psutil.Process().memory_info().rss / 1e9)
    return [
        [f"A cohort of {COHORT} scans of 150 slices", f"{3600 * COHORT / seconds:,.0f} scans an hour"],
        [f"Memory after {COHORT // 3} scans; after {COHORT} more", f"{memory[0]:.2f}; {memory[1]:.2f} GB"],
    ]


if __name__ == "__main__":
    parser = parser_for(__doc__, split=True)
    options = parser.parse_args()
    print_machine()
    cases = chosen_cases(options)
    if options.only != "speed":
        agreement(cases)
    if options.only != "accuracy":
        with TemporaryDirectory() as scratch:
            print_markdown([["", "Measured"], *speed(cases[0]), *throughput(cases, Path(scratch))])
