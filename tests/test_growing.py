"""Region growing, and the locator that seeds it."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from monailabel.client import MONAILabelClient
from scipy import ndimage

import proxyseg
from proxyseg import InputError
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.growing.proxy import median_filter, proxy_of
from proxyseg.lib.methods.growing.recipe import key_interval
from proxyseg.lib.methods.growing.settings import PAPER, Settings
from support import cli, deepest, dice, itk_array, reoriented, restored, seeds


def grown(opened, foreground, background=None, **options):
    return next(
        iter(opened.click(foreground, background, method="region_growing", **options).regions.values())
    ).dense(opened.scan.grid.shape)


@pytest.mark.parametrize("organ", ["liver", "spleen"])
def test_an_organ_grows_from_one_click(organ, opened, truth):
    assert dice(grown(opened, [deepest(truth[organ])], organ=organ), truth[organ]) > 0.85


def test_it_takes_mr_in_any_orientation(scan, truth):
    turn = (2, 0, 1), (0, 2)
    stored = reoriented(Volume((scan.voxels + 150).clip(0) * 3.5, scan.grid), *turn)
    spleen = restored(truth["spleen"], *turn)
    assert (
        stored.modality == "MR" and dice(grown(proxyseg.open_scan(stored), [deepest(spleen)]), spleen) > 0.8
    )


def test_further_clicks_add_and_take_away(opened, truth):
    liver, spleen = deepest(truth["liver"]), deepest(truth["spleen"])
    one, both = grown(opened, [liver]), grown(opened, [liver, spleen])
    assert dice(both, truth["liver"] | truth["spleen"]) > 0.85
    assert (
        grown(opened, [liver], [spleen], mask=opened.click([liver, spleen], method="region_growing"))
        & truth["spleen"]
    ).sum() < 0.05 * truth["spleen"].sum()
    beside = [liver[0] + 3, *liver[1:]]
    dented = grown(opened, [liver], [beside])
    assert dented[tuple(liver[::-1])] and not dented[tuple(beside[::-1])] and dented.sum() > 0.6 * one.sum()


def test_air_and_a_flood_get_a_message(opened):
    with pytest.raises(InputError, match="outside the body"):
        grown(opened, [[1, 1, 30]])
    even = np.pad(np.full((40, 70, 70), 50, np.int16), 5, constant_values=-1000)
    blank = proxyseg.open_scan(Volume(even, Grid.from_axes(even.shape, np.eye(3) * 4, np.zeros(3))))
    with pytest.raises(InputError, match="floods the body"):
        grown(blank, [[40, 40, 25]])


def test_the_papers_plain_settings_run(opened, truth):
    found = opened.grower.grow(tuple(deepest(truth["spleen"])[::-1]), Settings(**PAPER))
    assert dice(found.dense(opened.scan.grid.shape), truth["spleen"]) > 0.6


@given(seeds)
def test_the_median_filter_is_one(rng):
    planes = rng.integers(0, 9, rng.integers(1, 9, 3))
    assert (median_filter(planes) == ndimage.median_filter(planes, (1, 3, 3), mode="nearest")).all()


def test_superpixels_keep_their_size_in_millimetres():
    plane = np.random.default_rng(0).normal(100, 3, (200, 200))
    fine, coarse = (proxy_of(plane, pixel_mm, Settings(800)) for pixel_mm in (1, 2))
    assert [len(np.unique(each.cells)) for each in (fine, coarse)] == pytest.approx([200, 800], rel=0.15)


def test_the_key_interval_is_the_commonest_half():
    assert key_interval(np.repeat([0.105, 0.405, 0.415, 0.905], [2, 3, 3, 2])) == pytest.approx((0.4, 0.42))


def test_locate_and_grow_needs_no_click(server, image_file, truth, capsys, tmp_path):
    status, printed, _ = cli(
        capsys, "segment", image_file, "--method", "locate_and_grow", "-o", tmp_path / "found.nrrd"
    )
    found = proxyseg.read_labels(tmp_path / "found.nrrd")
    assert status == 0 and "Made by locator" in printed
    assert min(dice(found[organ], truth[organ]) for organ in ("liver", "spleen")) > 0.8
    path, params = MONAILabelClient(server.url, str(tmp_path)).infer("locate_and_grow", "scan1", {})
    assert params["label_names"] == {"liver": 1, "spleen": 2} and (itk_array(path) == found.flatten()).all()
    assert (
        "one of auto, locate_and_grow"
        in cli(capsys, "segment", image_file, "--method", "x", "-o", tmp_path / "x.nrrd")[2]
    )


def test_a_head_has_no_organ(real_dicom, dataset):
    head = proxyseg.open_scan(real_dicom / "head_tilted_uneven", atlases=dataset)
    assert [list(head.segment(method).present) for method in ("locate_and_grow", "decnet", "atlas")] == [
        []
    ] * 3


def test_a_locator_trains_from_clicks_alone(dataset, truth, tmp_path):
    clicked = shutil.copytree(dataset, tmp_path / "clicked", ignore=shutil.ignore_patterns("labelsTr"))
    (clicked / "clicksTr").mkdir()
    for number in (1, 2, 3):
        (clicked / f"clicksTr/phantom{number}.json").write_text(
            json.dumps({"Stomach": deepest(truth["stomach"])})
        )
    with pytest.raises(InputError, match="only a locator learns"):
        proxyseg.train("mai", clicked, tmp_path, minutes=0.01)
    folder = proxyseg.train("locator", clicked, tmp_path, minutes=0.01, organs=["stomach"])
    case = Case.load(folder / "run/cases/00000")
    assert case.organs["stomach"].click and not case.labels.any()
    assert list(
        proxyseg.segment(
            clicked / "imagesTr/phantom1_0000.nii.gz", method="locate_and_grow", models=tmp_path
        ).regions
    ) == ["stomach"]
