"""Accuracy of region growing and of its locator, the ablation, and clicks on MR."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK

import proxyseg
from common import chosen_cases, parser_for, print_machine, print_markdown
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.learning.annotator import annotate
from proxyseg.lib.measure.overlap import dice, overlap_metrics
from proxyseg.lib.methods.growing.locate import locate
from proxyseg.lib.methods.growing.network import PATCH_PIXELS
from proxyseg.lib.methods.growing.settings import OURS, PAPER, Settings
from proxyseg.lib.methods.refine.click import ClickSession

ORGANS = ("liver", "spleen")
METRICS = ("dice", "jaccard", "sensitivity", "specificity", "precision", "hd95_mm")
PAPERS_STEPS = (
    "proxy",
    "gradient_and_position",
    "local_seeds",
    "closing",
    "stop_at_unlike_seeds",
    "stop_at_small_area",
)
ABLATION = {
    "as shipped": {},
    "the paper's settings": PAPER,
    **{f"without `{step}`": {step: False} for step in (*PAPERS_STEPS, *OURS)},
    "with `stop_at_drift`": {"stop_at_drift": True},
    **{f"{count} superpixels": {"superpixels": count} for count in (400, 2600)},
}


def grown(opened, seed, settings):
    """A flood is refused, which scores nothing."""
    try:
        return opened.grower.grow(seed, settings)
    except proxyseg.InputError:
        return EMPTY


def confidence_connected(scan, seed):
    """At its usual settings, on a lightly smoothed image."""
    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(scan.canonical, np.float32))
    image.SetSpacing(scan.lattice.spacing[::-1].tolist())
    found = SimpleITK.ConfidenceConnected(
        SimpleITK.SmoothingRecursiveGaussian(image, 1.5), [seed[::-1]], 2, 2.5, 3
    )
    return Region.of(SimpleITK.GetArrayFromImage(found))


def on_ct(cases, ablation):
    metrics, ablated, seeds = defaultdict(list), defaultdict(list), []
    for case in cases:
        scan, labels = case.read()
        opened, truths = proxyseg.open_scan(scan), labels.upright()
        located, automatic = (
            locate(scan, opened.model("locator")),
            opened.segment("locate_and_grow").upright(),
        )
        patch_mm = PATCH_PIXELS * opened.model("locator").plan.pixel_mm
        for organ in ORGANS:
            truth, settings = truths.regions[organ], Settings.for_organ(organ)
            centre = truth.deepest(scan.lattice.spacing)
            for method, region in (
                ("`region_growing`", grown(opened, centre, settings)),
                ("`locate_and_grow`", automatic.regions[organ]),
                ("ConfidenceConnected", confidence_connected(scan, centre)),
            ):
                scores = overlap_metrics(region, truth, truths.grid)
                metrics[organ, method].append(
                    [np.nan if scores[key] is None else scores[key] for key in METRICS]
                )
            seed = located.get(organ)
            away = np.abs(seed.patch_mm - scan.lattice.position(centre))[1:] / patch_mm if seed else [np.nan]
            seeds.append((bool(seed) and seed.voxel in truth, max(away) <= 0.5, np.linalg.norm(away)))
            for title, changes in ABLATION.items() if ablation else ():
                ablated[title, organ].append(dice(grown(opened, centre, replace(settings, **changes)), truth))
    print_markdown(
        [["Organ", "Method", *METRICS], *([*key, *np.nanmean(rows, 0)] for key, rows in metrics.items())]
    )
    heads = ["Seeds", "Inside the organ", "The central patch exactly", "Distance (patches)"]
    print_markdown([heads, [len(seeds), *np.nanmean(seeds, 0)]])
    if ablation:
        print_markdown(
            [
                ["Dice", *ORGANS],
                *([title, *(np.mean(ablated[title, o]) for o in ORGANS)] for title in ABLATION),
            ]
        )


def on_mr(cases):
    scores = defaultdict(list)
    for case in cases:
        scan, labels = case.read()
        opened, spacing = proxyseg.open_scan(scan), scan.lattice.spacing
        for organ, truth in labels.upright().present.items():
            first = truth.deepest(spacing)
            starts = {
                "The refiner alone": EMPTY,
                "Growth, then the refiner": grown(opened, first, Settings.for_organ(organ)),
            }
            for title, start in starts.items():

                def click(*sides, start=start, opened=opened):
                    return (
                        ClickSession(opened.refiner, {}, Clicks(*map(tuple, sides)))
                        .segment(None, start)
                        .region
                    )

                scores[title].append(annotate(click, first, truth, spacing, 3))
    print_markdown(
        [
            ["MR, four organs", "1 click", "2 clicks", "3 clicks"],
            *([k, *np.mean(v, 0)] for k, v in scores.items()),
        ]
    )


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--ablation", action="store_true")
    parser.add_argument("--mr", type=Path, help="labelled MR in nnU-Net's raw layout")
    parser.add_argument("--mr-cases", nargs="+", default=())
    options = parser.parse_args()
    print_machine()
    if options.mr:
        on_mr(case for case in read_dataset(options.mr).scans if case.name in options.mr_cases)
    on_ct(chosen_cases(options), options.ablation)
