import json

import numpy as np
import pytest
import requests
import torch
from hypothesis import given
from monailabel.client import MONAILabelClient
from scipy import ndimage

import proxyseg
from proxyseg import InputError
from proxyseg.lib.imaging.drawing import Drawing
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.mai.linear import interpolate_depth
from proxyseg.lib.methods.mai.recipe import dice_boundary_loss, dice_share
from support import (
    ORIENTATIONS,
    cli,
    dice,
    itk_array,
    labels_of,
    reoriented,
    restored,
    save,
    seeds,
    tiny_scan,
)

METHODS = ("interpolate", "mai")


def extent(mask, axis=0):
    return np.flatnonzero(np.moveaxis(mask, axis, 0).any((1, 2)))


def only(mask, slices, axis=0):
    return np.moveaxis(
        np.moveaxis(mask, axis, 0) * np.isin(range(mask.shape[axis]), slices)[:, None, None], 0, axis
    )


def sparse(mask, every=6, axis=0):
    slices = extent(mask, axis)[1::every]
    return only(mask, slices, axis), slices


def filled(scan, mask, name="organ", **options):
    return proxyseg.interpolate(scan, labels_of(scan.grid, **{name: mask}), **options)


def painted(mask, spacing=(1.5, 1.5, 3)):
    noise = np.random.default_rng(0).normal(0, 8, mask.shape)
    voxels = ndimage.gaussian_filter(np.where(mask, 60.0, -90), (0, 0.6, 0.6)) + noise
    return Volume(voxels.astype(np.int16), Grid.from_axes(mask.shape, np.diag(spacing), np.zeros(3)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("axis", range(3))
def test_any_plane_is_found_and_filled_better_than_without_the_image(method, axis, scan, truth):
    drawing, slices = sparse(truth["stomach"], axis=axis)
    inner = only(truth["stomach"], range(slices[0], slices[-1] + 1), axis)
    result = filled(scan, drawing, method=method)
    advice = result.advice["organ"]
    assert (advice.axis, advice.drawn_slices) == ("kji"[axis], slices.tolist())
    assert advice.plane == ("axial", "coronal", "sagittal")[axis]
    assert np.array_equal(only(result["organ"], slices, axis), drawing)
    assert extent(result["organ"], axis)[[0, -1]].tolist() == [slices[0], slices[-1]]
    assert dice(result["organ"], inner) > max(
        0.9, dice(filled(scan, drawing, method="linear")["organ"], inner) - 0.01
    )
    assert list(advice.confidence) == list(range(slices[0], slices[-1] + 1))
    assert advice.suggested_slice not in slices and 0 < advice.confidence[advice.suggested_slice] < 1


@given(rng=seeds)
def test_the_drawn_slices_are_found_whatever_their_gaps(rng):
    axis, radii = int(rng.integers(3)), rng.uniform(8, 19, 3)
    solid = (np.square((np.moveaxis(np.indices((40,) * 3), 0, -1) - 20) / radii)).sum(-1) < 1
    slices = np.sort(rng.choice(extent(solid, axis)[1:-1], rng.integers(1, 7), replace=False))
    drawing = Drawing.find(Region.of(only(solid, slices, axis)))
    assert (drawing.axis, drawing.slices.tolist()) == (axis, slices.tolist())


@pytest.mark.parametrize(("axes", "flips"), ORIENTATIONS[5::9])
def test_how_a_scan_is_stored_does_not_matter(axes, flips, scan, truth):
    drawing, _ = sparse(truth["spleen"], 5)
    expected, result = (
        filled(scan, drawing),
        filled(reoriented(scan, axes, flips), restored(drawing, axes, flips)),
    )
    assert np.array_equal(result["organ"], restored(expected["organ"], axes, flips))
    marker = restored(only(np.ones_like(drawing), [expected.advice["organ"].suggested_slice]), axes, flips)
    advice = result.advice["organ"]
    assert extent(marker, "kji".index(advice.axis)).tolist() == [advice.suggested_slice]


def test_uneven_slices_keep_their_drawings(scan, truth):
    keep = np.r_[0:30, 30:60:2]
    positions = keep / keep[-1] * (len(keep) - 1)
    affine = scan.grid.affine @ np.diag([1, 1, keep[-1] / (len(keep) - 1), 1])
    uneven = Volume(scan.voxels[keep], Grid(scan.voxels[keep].shape, affine, positions))
    drawing, slices = sparse(liver := truth["liver"][keep], 4)
    result = filled(uneven, drawing)
    assert np.array_equal(only(result["organ"], slices), drawing)
    assert result.advice["organ"].drawn_slices == slices.tolist()
    assert dice(result["organ"], only(liver, range(slices[0], slices[-1] + 1))) > 0.93


@pytest.mark.parametrize("method", METHODS)
def test_holes_and_branches_are_kept(method):
    z, y, x = np.ogrid[:25, :100, :120]
    ring = np.abs(np.hypot(y - 26, x - 30) - 14) < 6
    legs = np.hypot(y - 72, np.abs(x - 70) - z) < 11
    scan = painted(shape := ring | legs)
    result = filled(scan, only(shape, [0, 7, 8, 17, 24]), method=method)["organ"]
    assert not result[:, 26, 30].any() and not result[14:, 72, 70].any()
    assert dice(result, shape) > 0.92


@pytest.mark.parametrize("method", METHODS)
def test_a_structure_wider_than_any_patch_is_whole(method):
    z, y, x = np.ogrid[:9, :260, :340]
    scan = painted(shape := np.hypot((y - 130) / 110, (x - 170) / 155) < 1 - 0.004 * (z - 4) ** 2)
    assert dice(filled(scan, only(shape, [0, 8]), method=method)["organ"], shape) > 0.97


def test_a_slice_in_another_plane_is_kept_and_fills_nothing_by_itself(scan, truth):
    drawing, slices = sparse(liver := truth["liver"])
    crossing = only(liver, [int(extent(liver, 1).mean())], 1)
    result = filled(scan, drawing | crossing)
    assert result.advice["organ"].drawn_slices == slices.tolist() and result["organ"][crossing].all()
    assert dice(result["organ"], liver) > 0.93


def test_a_finished_structure_is_left_alone(scan, truth):
    kidneys = truth["kidney_left"] | truth["kidney_right"]
    result = filled(scan, kidneys)
    assert np.array_equal(result["organ"], kidneys) and result.advice["organ"].suggested_slice is None


@pytest.mark.parametrize("name", ["spleen", "unknown"])
def test_one_slice_or_an_option_extends_to_the_ends(name, scan, truth):
    middle = int(extent(spleen := truth["spleen"]).mean())
    assert dice(filled(scan, only(spleen, [middle]), name)[name], spleen) > 0.8
    two = only(spleen, [middle - 2, middle + 2])
    assert len(extent(filled(scan, two, name)[name])) == 5
    assert dice(filled(scan, two, name, extend=True)[name], spleen) > 0.85


def test_a_slice_marked_as_empty_ends_a_structure():
    z, y, x = np.ogrid[:40, :64, :64]
    beads = np.hypot(np.hypot(y - 32, x - 32), 2 * np.abs(np.abs(z - 20) - 11)) < 15
    result = filled(painted(beads), only(beads, [6, 12, 28, 34]), empty=[20, 39])
    assert not result["organ"][[19, 20, 21, 39]].any() and result["organ"][36].any()
    assert result.advice["organ"].drawn_slices == [6, 12, 20, 28, 34, 39]


def test_several_organs_fill_without_invading_each_other(scan, truth):
    obstacle = only(truth["liver"], extent(truth["liver"])[9:12]) & (np.arange(128) < 35)
    drawings = {
        name: sparse(truth[name], every)[0] & ~obstacle for name, every in (("liver", 6), ("stomach", 4))
    }
    labels = labels_of(scan.grid, **drawings, cyst=obstacle)
    result = proxyseg.interpolate(scan, labels)
    assert obstacle.any() and np.array_equal(result["cyst"], obstacle) and len(result.layers()) == 1
    assert all(dice(result[name], truth[name]) > 0.88 for name in drawings)
    assert np.array_equal(proxyseg.interpolate(scan, labels, organ="Liver")["stomach"], drawings["stomach"])


def test_correcting_a_slice_improves_its_neighbours():
    """The image shows nothing of this bulge, so only the corrected slice can tell of it."""
    z, y, x = np.ogrid[:21, :80, :80]
    scan = painted(np.zeros((21, 80, 80), bool))
    shape = np.hypot(y - 40, x - 40) < 26 - 3 * np.minimum(np.abs(z - 5), 5)
    first = filled(scan, only(shape, [0, 10, 20]))["organ"]
    assert np.array_equal(filled(scan, first)["organ"], first)
    corrected = first.copy()
    corrected[5], corrected[15] = shape[5], False
    second = filled(scan, corrected)
    assert second.advice["organ"].drawn_slices == [0, 5, 10, 15, 20]
    assert np.array_equal(second["organ"][[5, 15]], corrected[[5, 15]])
    assert all(dice(second["organ"][at], shape[at]) > dice(first[at], shape[at]) + 0.1 for at in (4, 6))


def test_the_command_keeps_the_files_values(capsys, image_file, truth, tmp_path):
    drawing, slices = sparse(truth["stomach"])
    path, out = save(tmp_path / "sparse.nii.gz", drawing * np.uint8(2), truth.grid), tmp_path / "out.nii.gz"
    status, printed, _ = cli(capsys, "interpolate", image_file, path, "-o", out, "--labels", "2=stomach")
    assert status == 0 and "stomach: the axial slice to draw next is k = " in printed
    assert dice(itk_array(out) == 2, truth["stomach"]) > 0.88 and list(proxyseg.read_labels(out).regions) == [
        "stomach"
    ]
    assert cli(capsys, "interpolate", image_file, path, "-o", out, "--empty", slices[0] + 3)[0] == 0
    assert not itk_array(out)[slices[0] + 3].any() and proxyseg.read_labels(out).guessed
    assert "input" in cli(capsys, "interpolate", image_file, path, "-o", path)[2]


def test_bad_drawings_are_named(scan, truth):
    drawing, other = sparse(truth["liver"])[0], tiny_scan()
    for labels, options, cause in (
        (labels_of(scan.grid, liver=drawing & False), {}, "drawing is empty"),
        (labels_of(other.grid, liver=other.voxels > 0), {}, "another scan"),
        (labels_of(scan.grid, liver=drawing), {"organ": "lung"}, "No slice of lung is drawn. .* holds liver"),
        (labels_of(scan.grid, liver=drawing), {"empty": [60]}, "no axial slice 60"),
        (labels_of(scan.grid, liver=drawing), {"method": "cubic"}, "one of interpolate, mai"),
    ):
        with pytest.raises(InputError, match=cause):
            proxyseg.interpolate(scan, labels, **options)


def scribbles_update(server, folder, grid, selected, segments, model="interpolate", **params):
    """What Slicer's Scribbles panel sends: every segment flattened, valued by its place in the list."""
    labelmap = np.zeros(grid.shape, np.uint8)
    for value, mask in enumerate(segments.values(), 1):
        labelmap[mask] = value
    info = [{"name": name, "id": value} for value, name in enumerate(segments, 1)]
    params = {"roi": [], "label_info": info, "selected_label_name": selected, "extend": False} | params
    path = str(save(folder / "scribbles.nii.gz", labelmap, grid))
    reply, params = MONAILabelClient(server.url, str(folder)).infer(model, "scan1", params, path)
    assert params["label_names"] == {selected: 1} and itk_array(reply).max() == 1
    return itk_array(reply) == 1, params


@pytest.mark.parametrize("model", METHODS)
def test_slicers_panel_fills_the_selected_segment(model, server, truth, tmp_path):
    assert requests.get(f"{server.url}/info/").json()["models"][model]["type"] == "scribbles"
    drawing, slices = sparse(truth["stomach"])
    segments = {"spleen": truth["spleen"], "liver": drawing & False, "My Stomach": drawing}
    mask, params = scribbles_update(server, tmp_path, truth.grid, "My Stomach", segments, model)
    assert dice(mask, truth["stomach"]) > 0.88 and not (mask & truth["spleen"]).any()
    assert (
        params["drawn_slices"] == slices.tolist() and params["confidence"][str(params["suggested_slice"])] < 1
    )

    roi = [127, 0, 0, 119, int(slices[1]), int(slices[0])]
    part, _ = scribbles_update(server, tmp_path, truth.grid, "My Stomach", segments, model, roi=roi)
    assert np.array_equal(part, only(mask, range(slices[1] + 1)) | drawing)


def test_scribbles_correct_a_fill_and_mark_slices(server, truth, tmp_path):
    drawing, slices = sparse(liver := truth["liver"])
    inside, outside = np.zeros((2, *liver.shape), bool)
    j, i = np.argwhere(liver[slices[1] + 3]).mean(0).astype(int)
    outside[slices[1] + 3, j : j + 2, i - 3 : i + 3] = outside[slices[0] + 3] = True
    inside[slices[1] + 2, 100:102, 60:66] = True
    segments = {"liver": drawing, "background_scribbles": outside, "foreground_scribbles": inside}
    for _ in range(2):
        mask, params = scribbles_update(server, tmp_path, truth.grid, "liver", segments)
        assert mask[inside].all() and not mask[outside].any() and dice(mask, liver) > 0.85
        assert params["drawn_slices"] == sorted([*slices, slices[0] + 3])
        segments["liver"] = mask


def test_scribbles_alone_are_drawn_slices_or_rough_strokes(server, truth, tmp_path):
    drawing, slices = sparse(spleen := truth["spleen"], 4)
    stroke = only(ndimage.binary_erosion(spleen), [slices[1]]) & (np.arange(120) % 5 == 0)[:, None]
    for scribbled, drawn in ((drawing, slices.tolist()), (stroke, None)):
        segments = {"spleen": spleen & False, "foreground_scribbles": scribbled}
        mask, params = scribbles_update(server, tmp_path, truth.grid, "spleen", segments)
        assert dice(mask, spleen) > 0.85 and params.get("drawn_slices") == drawn


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"selected_label_name": "lung"}, "No slice of lung"),
        ({"roi": [1, 2, 3]}, "six numbers"),
        ({"roi": [-9, -2, 0, 5, 0, 5]}, "outside the volume"),
        ({"empty_slices": 3}, "must be a list"),
        ({"empty_slices": [-1]}, "no axial slice -1"),
        (None, "no drawing"),
    ],
)
def test_bad_requests_are_named(params, cause, server, truth, tmp_path):
    path = save(tmp_path / "label.nii.gz", sparse(truth["liver"])[0] * np.uint8(5), truth.grid)
    files = {"label": (path.name, path.read_bytes())} if params else {}
    reply = requests.post(f"{server.url}/infer/mai?image=scan1", {"params": json.dumps(params)}, files=files)
    assert reply.status_code == 400 and cause in reply.text


def test_linear_interpolation_moves_an_outline_evenly():
    masks = torch.arange(60) < torch.tensor([32, 40])[:, None, None]
    assert (interpolate_depth(masks, np.array([0, 4]), 5) > 0).sum((1, 2)).tolist() == [32, 34, 36, 38, 40]


def test_a_small_outline_does_not_erase_a_large_one_beside_it():
    masks = torch.stack([torch.arange(90) < 30, torch.arange(90) > 87])[:, None]
    assert (interpolate_depth(masks, np.array([0, 4]), 5)[2, 0, :25] > 0).all()


def test_the_papers_loss_and_schedule():
    assert [dice_share(epoch) for epoch in (0, 5, 10, 99)] == pytest.approx([1, 0.9, 0.8, 0.8])
    depth = torch.tensor([[[2.0, 1, -1, -5]]])
    near, far = (torch.tensor([[each]]) * 99.0 for each in ([1, 1, 1, -1], [1, 1, -1, 1]))
    assert dice_boundary_loss(near, depth, 1) == dice_boundary_loss(far, depth, 1)
    assert dice_boundary_loss(far, depth, 0) - dice_boundary_loss(near, depth, 0) == pytest.approx(1)
