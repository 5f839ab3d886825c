"""Accuracy and speed of filling between drawn slices, against its rivals, floors and aims."""

import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import itk
import numpy as np
from monailabel.client import MONAILabelClient
from scipy import ndimage

import proxyseg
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
from proxyseg.lib.api.filling import Filling
from proxyseg.lib.imaging.drawing import on_slices
from proxyseg.lib.imaging.files import nifti
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.learning.annotator import between, drawn_slices
from proxyseg.lib.measure.overlap import dice, surface_metrics

CT_ORGANS = ("stomach", "liver", "pancreas", "spleen", "kidney_right", "kidney_left")
TIMED_ORGANS = CT_ORGANS[:3]
IN_PLANE = ndimage.generate_binary_structure(2, 1)[None]
SLICER = "Fill between slices"
METHODS = ("linear", SLICER, "auto", "mai", "interpolate")


def fill_between_slices(sparse):
    """The ITK filter behind Slicer's tool."""
    image = itk.image_from_array(np.pad(sparse.mask, 1).astype(np.uint8))
    filled = itk.array_from_image(
        itk.morphological_contour_interpolator(image, axis=2, use_distance_transform=False)
    )
    return Region.of(filled[1:-1, 1:-1, 1:-1], sparse.start)


def fill(opened, method, organ, truth, drawn):
    """The region and, from our methods, the advice."""
    sparse = on_slices(truth, drawn)
    if method == SLICER:
        return fill_between_slices(sparse), None
    if method == "auto":
        return opened.segment().regions[organ] if organ in opened.prepare_clicks() else None, None
    with TemporaryDirectory() as memory:
        filled = Filling(opened, method, memory=Path(memory))(Labels(opened.scan.grid, {organ: sparse}))
    return filled.regions[organ], filled.advice[organ]


def contour(region):
    return Region.of(region.mask ^ ndimage.binary_erosion(region.mask, IN_PLANE), region.start)


def volume_dice(region, truth, slices):
    return dice(on_slices(region, slices), on_slices(truth, slices))


def slice_scores(region, truth, slices, grid):
    """Each slice's Dice and mean contour distance, which is infinite where only one has an outline."""
    for at in slices:
        pair = on_slices(region, [at]), on_slices(truth, [at])
        if all(pair):
            yield dice(*pair), surface_metrics(*map(contour, pair), grid, 1)["mean_surface_distance_mm"]
        elif any(pair):
            yield 0.0, np.inf


def subjects(options):
    """Each scan, with the table's name and the organ's for each structure to fill."""
    for case in chosen_cases(options):
        yield *case.read(), [(organ, organ) for organ in CT_ORGANS]
    for case in read_dataset(options.mr).scans if options.mr else ():
        if case.name in options.mr_cases:
            scan, truth = case.read()
            yield scan, truth, [("MR, four organs", organ) for organ in truth.present]
    if options.bowel:
        scan = proxyseg.read_scan(options.bowel[0])
        truth = proxyseg.read_labels(options.bowel[1], scan, names={5: "stomach", 9: "bowel"})
        yield scan, truth, [("bowel", "bowel"), ("stomach, planning CT", "stomach")]


def accuracy(options):
    volumes, planes, next_slice = defaultdict(list), defaultdict(list), defaultdict(list)
    for scan, labels, structures in subjects(options):
        opened = proxyseg.open_scan(scan)
        for title, organ in structures:
            truth = labels.regions[organ]
            drawn = drawn_slices(truth)
            for method in METHODS if len(drawn) > 1 else ():
                region, advice = fill(opened, method, organ, truth, drawn)
                if region is not None:
                    volumes[title, method].append(volume_dice(region, truth, between(drawn)))
                    planes[title, method] += slice_scores(region, truth, between(drawn), scan.grid)
            if len(drawn) > 2:
                widest = np.diff(drawn).argmax()
                choices = {
                    "suggested": advice.suggested_slice,
                    "middle": drawn[widest : widest + 2].sum() // 2,
                }
                next_slice["none"].append(volumes[title, "interpolate"][-1])
                for choice, at in choices.items():
                    region = fill(opened, "interpolate", organ, truth, [*drawn, at])[0]
                    next_slice[choice].append(volume_dice(region, truth, between(drawn)))

    rows = [["Structure", "Method", "Dice", "Contour distance (mm)", "Slices under 0.8", "Slices over 3 mm"]]
    for (title, method), scores in volumes.items():
        overlaps, distances = np.transpose(planes[title, method])
        shares = (f"{np.mean(each):.0%}" for each in (overlaps < 0.8, distances > 3))
        rows.append([title, method, np.mean(scores), f"{distances[distances < np.inf].mean():.2f}", *shares])
    print_markdown(rows)
    means = [np.mean(next_slice[choice]) for choice in ("none", "middle", "suggested")]
    heads = ["Structures", "No further slice", "Middle of the widest gap", "Suggested slice"]
    print_markdown([heads, [len(next_slice["none"]), *means]])


def speed(cases):
    """Whole round trips with the upload, on each case resampled to 150 slices."""
    seconds = defaultdict(list)
    with TemporaryDirectory() as scratch:
        (studies := Path(scratch, "studies")).mkdir()
        requests = []
        for case in cases:
            scan, truth = case.read()
            grid = write_with_slices(scan, 150, studies / f"{case.name}.nii.gz")
            for organ in TIMED_ORGANS:
                region = truth.onto(grid).regions[organ]
                sparse = on_slices(region, drawn_slices(region)).dense(grid.shape).astype(np.uint8)
                nifti.write_array(sparse, grid, path := Path(scratch, f"{case.name}-{organ}.nii.gz"))
                params = {"label_info": [{"name": organ, "id": 1}], "selected_label_name": organ}
                requests.append((case.name, params, str(path)))
        with Server(studies, own_command=True) as server:
            client = MONAILabelClient(server.url, scratch)
            for number, request in enumerate(requests):
                if number % len(TIMED_ORGANS) == 0:
                    seconds["unread"].append(timed(partial(client.infer, "interpolate", *request)))
                seconds["interpolate"].append(timed(partial(client.infer, "interpolate", *request)))
    peer = deepedit_seconds()
    titles = {
        "interpolate": "`interpolate`, open scan",
        "unread": "`interpolate`, scan not yet read",
    }
    medians = {title: statistics.median(seconds[key]) for key, title in titles.items()}
    rows = [[title, median, f"{peer / median:.1f}"] for title, median in medians.items()]
    print_markdown([["One organ", "Seconds", f"Times DeepEdit ({peer:.1f} s)"], *rows])


if __name__ == "__main__":
    parser = parser_for(__doc__, split=True)
    parser.add_argument("--mr", type=Path, help="labelled MR in nnU-Net's raw layout")
    parser.add_argument("--mr-cases", nargs="+", default=())
    parser.add_argument("--bowel", nargs=2, type=Path, metavar=("IMAGE", "LABELS"), help="5 stomach, 9 bowel")
    options = parser.parse_args()
    print_machine()
    if options.only != "speed":
        accuracy(options)
    if options.only != "accuracy":
        speed(chosen_cases(options))
