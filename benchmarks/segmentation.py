"""Accuracy and speed of `auto` and `click`, against their floors and aims."""

import shutil
import statistics
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from monailabel.client import MONAILabelClient

import proxyseg
from clicker import annotate, first_clicks
from common import (
    chosen_cases,
    deepedit_seconds,
    parser_for,
    print_machine,
    print_markdown,
    timed,
    write_with_slices,
)
from harness import Server
from protocols import NO_CONTRAST, OTHER_HOSPITALS, perturbed
from proxyseg.lib.engine.findings import SOLID_ORGANS
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.measure.overlap import dice

CLICKED = (*SOLID_ORGANS, "stomach")
FIRST_CLICKS = 3


def mean(scores, organs=None):
    """Over cases first, then over organs."""
    return float(np.mean([np.mean(scores[organ]) for organ in organs or scores]))


def accuracy(cases, unenhanced):
    scores = defaultdict(lambda: defaultdict(list))

    def score(row, labels, truth):
        for organ, region in truth.regions.items():
            # Inventing an organ that is absent scores zero.
            if (value := dice(labels.regions[organ], region)) is not None:
                scores[row][organ].append(value)

    rng = np.random.default_rng(0)
    for case in cases:
        scan, truth = case.read()
        opened = proxyseg.open_scan(scan)
        for row in [
            "auto",
            f"auto, {case.name}",
            *["auto, real scans without contrast"] * (case.name in unenhanced),
        ]:
            score(row, opened.segment(), truth)
        for name, change in (OTHER_HOSPITALS | NO_CONTRAST).items():
            score(f"auto, {name}", proxyseg.segment(perturbed(scan, change)), truth)

        def click(foreground, background, opened=opened):
            return next(iter(opened.click(foreground, background).regions.values()))

        for organ, region in truth.present.items():
            firsts = first_clicks(region, scan.grid, FIRST_CLICKS, rng)
            scores["1 click"][organ] += [dice(click([first], []), region) for first in firsts]
            after = annotate(click, firsts[0], region, scan.grid, 5)
            scores["3 clicks"][organ].append(after[2])
            scores["5 clicks"][organ].append(after[4])

    organs = list(truth.regions)
    rows = [
        [
            row,
            *(mean(scores[row], [organ]) if scores[row].get(organ) else "-" for organ in organs),
            mean(scores[row]),
        ]
        for row in sorted(scores, key=lambda row: (row[0].isdigit(), row))
    ]
    print_markdown([["Dice", *organs, "mean"], *rows])

    def pair(row):
        return ", ".join(f"{mean(scores[row], [organ]):.3f}" for organ in SOLID_ORGANS[:2])

    real = scores.get("auto, real scans without contrast")
    return [
        ["`auto`, mean of 8 organs", mean(scores["auto"]), 0.83, 0.88],
        ["`auto`: liver, spleen", pair("auto"), "0.95, 0.93", "0.97, 0.96"],
        ["One click: liver, spleen", pair("1 click"), "0.95, 0.93", "0.97, 0.96"],
        [
            "`auto`, solid organs: worst stand-in for other hospitals",
            min(mean(scores[f"auto, {name}"], SOLID_ORGANS) for name in OTHER_HOSPITALS),
            0.90,
            0.95,
        ],
        [
            "`auto`, solid organs: contrast removed",
            mean(scores["auto, contrast removed"], SOLID_ORGANS),
            0.85,
            0.95,
        ],
        [
            "`auto`, solid organs: real scans without contrast",
            mean(real, SOLID_ORGANS) if real else "-",
            0.85,
            0.95,
        ],
        ["One click, solid organs and stomach", mean(scores["1 click"], CLICKED), 0.88, 0.92],
        ["Five clicks, solid organs and stomach", mean(scores["5 clicks"], CLICKED), 0.91, 0.95],
    ]


def speed(cases):
    """Whole round trips with MONAI Label's client, on each case resampled to 150 slices."""
    seconds = defaultdict(list)
    with TemporaryDirectory() as scratch:
        (studies := Path(scratch, "studies")).mkdir()
        truths = {}
        for case in cases:
            scan, truth = case.read()
            grid = write_with_slices(scan, 150, studies / f"{case.name}.nii.gz")
            truths[case.name] = truth.onto(grid)
        shutil.copy(studies / f"{case.name}.nii.gz", studies / "warm-up.nii.gz")
        with Server(studies, own_command=True) as server:
            client = MONAILabelClient(server.url, scratch)
            client.infer("click", "warm-up", {"foreground": [[1, 1, 1]]})
            for name, truth in truths.items():
                seconds["auto"].append(timed(lambda name=name: client.infer("auto", name, {})))

                def click(foreground, background, name=name):
                    params, replies = {"foreground": foreground, "background": background}, []
                    kind = "first" if len(foreground + background) == 1 else "correction"
                    seconds[kind].append(timed(lambda: replies.append(client.infer("click", name, params))))
                    return Region.of(proxyseg.read_scan(replies[0][0]).voxels)

                for organ in ("liver", "kidney_left", "stomach"):
                    region = truth.regions[organ]
                    annotate(
                        click,
                        first_clicks(region, truth.grid, 1, np.random.default_rng(0))[0],
                        region,
                        truth.grid,
                        5,
                    )
                seconds.setdefault("memory", [server.memory_gb()])
            crowded = server.memory_gb()
    peer = deepedit_seconds()
    print(f"One DeepEdit pass: {peer:.2f} s. Slowest correction: {max(seconds['correction']):.2f} s.\n")

    def ratio(kind):
        median = statistics.median(seconds[kind])
        return f"{peer / median:.1f} times ({median:.3f} s)"

    return [
        ["First click on an open scan, against DeepEdit", ratio("first"), "20 times", "50 times"],
        ["Correcting click, against DeepEdit", ratio("correction"), "20 times", "50 times"],
        ["`auto` on a scan not yet read, against DeepEdit", ratio("auto"), "3 times", "6 times"],
        [
            f"Peak server memory with 2 scans open; with {len(truths) + 1}",
            f"{seconds['memory'][0]:.2f}; {crowded:.2f} GB",
            "2.5 GB",
            "1.5 GB",
        ],
    ]


if __name__ == "__main__":
    parser = parser_for(__doc__, split=True)
    parser.add_argument("--unenhanced", nargs="+", default=(), help="the cases that have no contrast")
    options = parser.parse_args()
    print_machine()
    cases = chosen_cases(options)
    rows = [] if options.only == "speed" else accuracy(cases, options.unenhanced)
    rows += [] if options.only == "accuracy" else speed(cases)
    print_markdown([["", "Measured", "Floor", "Aim"], *rows])
