"""FCN-8s, FCN-DecNet and the atlas, alone and together; and whether an atlas helps `auto` or `click`."""

from collections import defaultdict
from pathlib import Path

import numpy as np

import proxyseg
from common import chosen_cases, parser_for, print_machine, print_markdown
from proxyseg.lib.api.lessons import dataset_lesson
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.imaging.labels import paint
from proxyseg.lib.imaging.region import EMPTY
from proxyseg.lib.imaging.resample import resample
from proxyseg.lib.measure.overlap import dice
from proxyseg.lib.methods.atlas.predict import Chances, atlas_chances, network_chances, prepare_atlas, refined
from proxyseg.lib.methods.refine.click import ClickSession

ORGANS = ("liver", "spleen", "kidney_right", "kidney_left")


def pixel_scores(regions, truths, shape):
    """Pixel accuracy, mean accuracy and mean IU, as Long et al. define them."""
    values = {organ: value for value, organ in enumerate(ORGANS, 1)}
    pairs = paint(truths, values, shape) * 5 + paint(regions, values, shape)
    table = sum(np.bincount(plane.ravel(), minlength=25) for plane in pairs).reshape(5, 5)
    right, true = table.diagonal(), table.sum(1)
    return right.sum() / table.sum(), (right / true).mean(), (right / (true + table.sum(0) - right)).mean()


def as_chances(regions, like, scan):
    maps = np.stack(
        [resample(regions[o].mask, scan.lattice[regions[o].box], like.lattice).numpy() for o in ORGANS]
    )
    return Chances(ORGANS, np.concatenate([1 - maps.sum(0)[None], maps]), like.lattice)


def results(scan, truths, atlases, fcn):
    opened = proxyseg.open_scan(scan)
    network, alone = (
        network_chances(scan, opened.model("decnet")),
        atlas_chances(scan, atlases).regions(scan.lattice),
    )
    weighted = atlas_chances(scan, atlases, network)
    if fcn:
        yield "FCN-8s", proxyseg.segment(scan, method="decnet", models=fcn).upright().regions
    yield "FCN-DecNet", network.regions(scan.lattice)
    yield "FCN-DecNet with the atlas", refined(network, weighted).regions(scan.lattice)
    yield "The atlas alone", alone
    yield "`auto`", opened.organs()
    yield (
        "`auto` with the atlas",
        refined(as_chances(opened.organs(), network, scan), weighted).regions(scan.lattice),
    )
    # As if the organs were new to `auto`.
    sessions = {
        o: ClickSession(opened.refiner, {}, Clicks((truths[o].deepest(scan.lattice.spacing),), ()))
        for o in ORGANS
    }
    yield (
        "One click, without `auto`",
        {organ: each.segment(None, EMPTY).region for organ, each in sessions.items()},
    )
    yield (
        "The same, from the atlas",
        {organ: each.segment(None, alone[organ]).region for organ, each in sessions.items()},
    )


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--fcn", type=Path, help="models with a decnet whose plan has no unpooling")
    options = parser.parse_args()
    print_machine()
    dataset, scores = read_dataset(options.dataset), defaultdict(list)
    others = [case for case in dataset.scans if case.name not in options.cases]
    atlases = [prepare_atlas(dataset_lesson(dataset, case)) for case in others[:5]]
    for case in chosen_cases(options):
        scan, labels = case.read()
        truths = labels.upright().regions
        for title, regions in results(scan, truths, atlases, options.fcn):
            overlaps = [dice(regions[organ], truths[organ]) for organ in ORGANS]
            scores[title].append([*overlaps, *pixel_scores(regions, truths, scan.lattice.shape)])
    heads = ["Dice", *ORGANS, "Pixel accuracy", "Mean accuracy", "Mean IU"]
    print_markdown([heads, *([title, *np.mean(rows, 0)] for title, rows in scores.items())])
