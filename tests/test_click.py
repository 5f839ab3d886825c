import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage

import proxyseg
from proxyseg import InputError
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.refine.refiner import _about_the_click
from support import cli, deepest, dice, itk_array, labels_of, save, seeds


def mask_of(labels):
    assert len(labels.regions) == 1
    return labels.flatten() > 0


def ball(grid, ijk, radius_mm):
    offsets = (np.moveaxis(np.indices(grid.shape), 0, -1) - ijk[::-1]) * grid.spacing
    return np.linalg.norm(offsets, axis=-1) <= radius_mm


@pytest.mark.parametrize("organ", ["liver", "spleen", "kidney_left", "stomach"])
@pytest.mark.parametrize("given_name", [None, "own", "liver", "Segment_1"])
def test_one_click_returns_the_organ_under_it(organ, given_name, opened, truth):
    labels = opened.click([deepest(truth[organ])], organ=organ.upper() if given_name == "own" else given_name)
    assert np.array_equal(mask_of(labels), opened.segment()[organ])
    assert given_name == "liver" or list(labels.regions) == [organ]


@settings(max_examples=12)
@given(rng=seeds)
def test_every_clicked_voxel_ends_on_its_side(rng, opened, truth):
    near = np.argwhere(ball(truth.grid, deepest(truth["kidney_right"]), rng.choice((7, 60))))[:, ::-1]
    inside, outside = np.split(rng.permutation(near)[:6], 2)
    mask = mask_of(opened.click(inside, outside))
    assert mask[tuple(inside.T[::-1])].all() and not mask[tuple(outside.T[::-1])].any()


def test_dropping_the_last_click_is_an_undo(scan, opened, truth):
    first, wrong = deepest(truth["liver"]), deepest(truth["stomach"])
    before = mask_of(opened.click([first], [[20, 60, 40]]))
    assert not np.array_equal(mask_of(opened.click([first, wrong], [[20, 60, 40]])), before)
    assert np.array_equal(mask_of(opened.click([first], [[20, 60, 40]])), before)
    assert np.array_equal(mask_of(proxyseg.click(scan, [first], [[20, 60, 40]])), before)


@pytest.mark.parametrize("adding", [True, False])
def test_a_correction_mends_its_own_place_and_keeps_brushwork_elsewhere(adding, opened, truth):
    liver, grid = truth["liver"], truth.grid
    tip = [int(at) for at in np.argwhere(liver)[np.argwhere(liver)[:, 2].argmax()][::-1]]
    error = ball(grid, tip, 45) & (liver if adding else truth["stomach"])
    erased, brushed = ball(grid, [20, 70, 30], 9) & liver, ball(grid, [100, 100, 4], 9)
    current = (liver ^ error) & ~erased | brushed
    clicks = ([deepest(error)], []) if adding else ([], [deepest(error)])
    mask = mask_of(opened.click(*clicks, organ="liver", mask=labels_of(grid, liver=current)))
    assert (mask[error] == adding).mean() > 0.6
    assert erased.any() and not mask[erased].any() and mask[brushed].all()
    assert not ((mask != current) & ~ball(grid, tip, 90)).any()


def test_a_negative_click_deep_in_a_sound_organ_takes_little(opened, truth):
    first, whole = deepest(truth["liver"]), opened.segment()["liver"]
    deep = np.argwhere(ndimage.binary_erosion(whole, iterations=4))[:, ::-1]
    for click in np.random.default_rng(0).choice(deep, 6):
        assert mask_of(opened.click([first], [click])).sum() > 0.75 * whole.sum()


def test_a_first_click_adds_the_organ_to_brushwork(opened, truth):
    brushed = ball(truth.grid, [60, 60, 3], 9)
    mask = mask_of(
        opened.click([deepest(truth["spleen"])], organ="spleen", mask=labels_of(truth.grid, spleen=brushed))
    )
    assert np.array_equal(mask, brushed | opened.segment()["spleen"])


def test_one_structure_is_picked_from_a_full_labelmap(opened, truth):
    for name in ("Left kidney", None):
        labels = opened.click([deepest(truth["kidney_left"])], organ=name, mask=truth)
        assert np.array_equal(labels["kidney_left"], truth["kidney_left"])


def test_a_lesion_in_the_liver_is_not_the_liver(scan, opened, truth):
    centre = deepest(truth["liver"])
    lesion = ball(scan.grid, centre, 16)
    sick = proxyseg.open_scan(Volume(np.where(lesion, scan.voxels - 60, scan.voxels), scan.grid))
    assert dice(sick.click([centre], organ="lesion")["lesion"], lesion) > 0.7
    assert sick.segment()["liver"][lesion].all()
    assert opened.click([centre], organ="lesion").volumes_ml["lesion"] < 50


def test_a_click_where_auto_knows_nothing(scan, opened, truth):
    assert 0 < opened.click([[1, 1, 1]]).volumes_ml["structure"] < 50
    like_mr = proxyseg.open_scan(Volume(scan.voxels.clip(0), scan.grid))
    assert dice(mask_of(like_mr.click([deepest(truth["spleen"])])), truth["spleen"]) > 0.8


def test_a_click_sent_as_both_kinds_is_negative(opened, truth):
    first, second = deepest(truth["liver"]), [20, 60, 40]
    assert np.array_equal(
        mask_of(opened.click([first, second], [second])), mask_of(opened.click([first], [second]))
    )


@pytest.mark.parametrize(
    ("foreground", "background", "cause"),
    [
        ([[128, 0, 0]], [], r"\[128, 0, 0\] is outside the volume, which has 128 x 120 x 60"),
        ([[5, 5, 5]], [[5, -304, 5]], "background click .* outside"),
        ([[float("nan"), 0, 0]], [], "outside"),
        ([], [], "no click"),
        ([], [[5, 5, 5]], "no foreground click"),
        ([5, 5, 5], [], "three numbers"),
        ([[5, 5]], [], "three numbers"),
        ([["5", 5, 5]], [], "three numbers"),
        ("5,5,5", [], "must be a list"),
        ([[5, 5, 5]] * 201, [], "limit of 200"),
    ],
)
def test_bad_clicks_are_named(foreground, background, cause, opened):
    with pytest.raises(InputError, match=cause):
        opened.click(foreground, background)


def test_the_command(capsys, image_file, truth, tmp_path):
    brushed = ball(truth.grid, [60, 60, 3], 9)
    arguments = ["click", image_file, "-o", tmp_path / "out.nii.gz", "-f", *deepest(truth["spleen"])]
    status, _, error = cli(capsys, *arguments, "-b", -1, 0, 0)
    assert status == 2 and "outside the volume" in error and not list(tmp_path.iterdir())
    assert (
        cli(capsys, *arguments, "--mask", save(tmp_path / "mask.nii", brushed * np.uint8(255), truth.grid))[0]
        == 0
    )
    assert dice(itk_array(tmp_path / "out.nii.gz") == 2, truth["spleen"] | brushed) > 0.9


@pytest.mark.parametrize(("offset_mm", "is_whole"), [(0, True), (8, True), (26, False)])
def test_a_correction_on_the_fringe_of_a_large_lump_takes_only_the_fringe(offset_mm, is_whole):
    view = Lattice((40, 80, 80), np.array((3.4, 1.7, 1.7)), np.zeros(3))
    lump = view.ball(view.voxel_at(view.centre + (0, 0, offset_mm)), 30).dense(view.shape)
    kept = _about_the_click(lump, view)
    assert kept[20, 40, 40] and (np.array_equal(kept, lump) if is_whole else kept.sum() < lump.sum() / 8)
