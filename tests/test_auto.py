import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import proxyseg
from proxyseg import InputError
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.auto import predict
from proxyseg.lib.methods.auto.cleanup import keep_plausible, without_specks
from support import ORIENTATIONS, cli, dice, itk_array, reoriented, restored, write_series

LARGE = ("liver", "spleen", "kidney_right", "kidney_left")


def assert_large_organs(labels, expected, least=0.88):
    assert min(dice(labels[name], expected(name)) for name in LARGE) > least


def test_all_eight_organs_of_a_phantom_are_found(opened, truth):
    labels = opened.segment()
    assert list(labels.present) == list(truth.regions)
    assert_large_organs(labels, truth.__getitem__, 0.9)
    assert min(dice(labels[name], truth[name]) for name in truth.regions) > 0.65


def test_all_48_orientations_give_the_same_masks(opened, scan, truth):
    index = np.arange(scan.voxels.size).reshape(scan.grid.shape)
    inside, outside = (index[tuple(np.argwhere(truth["spleen"])[at])] for at in (1500, 4000))

    def results(each, voxels):
        clicks = [np.argwhere(voxels == click)[:, ::-1] for click in (inside, outside)]
        return each.segment().flatten(), each.click(*clicks).flatten()

    expected = results(opened, index)
    for orientation in ORIENTATIONS:
        found = results(proxyseg.open_scan(reoriented(scan, *orientation)), restored(index, *orientation))
        assert all(np.array_equal(a, restored(b, *orientation)) for a, b in zip(found, expected, strict=True))


def test_values_beyond_the_window_change_nothing(opened, scan):
    padded = scan.voxels.copy()
    padded[:, :3], padded[:, -3:] = -3024, -2000
    for voxels in (padded, scan.voxels.clip(-125, 275)):
        assert np.array_equal(
            proxyseg.segment(Volume(voxels, scan.grid)).flatten(), opened.segment().flatten()
        )


@pytest.mark.parametrize("change", ["no contrast", "noise"])
def test_other_protocols(change, scan, truth):
    smooth = ndimage.median_filter(scan.voxels, (1, 3, 3))
    plain = scan.voxels - np.where(smooth < 230, 0.85 * (smooth - 40).clip(0), 0)
    noisy = scan.voxels + np.random.default_rng(0).normal(0, 25, scan.grid.shape)
    voxels = plain if change == "no contrast" else noisy
    assert_large_organs(proxyseg.segment(Volume(voxels, scan.grid)), truth.__getitem__, 0.85)


def test_uneven_slices_get_labels_on_their_own_slices(scan, truth, tmp_path):
    kept = np.r_[0:30, 31:60:2]
    steps = scan.grid.steps * [[1], [1], [kept[-1] / (len(kept) - 1)]]
    grid = Grid.from_axes(
        (len(kept), *scan.grid.shape[1:]), steps, scan.grid.affine[:3, 3], kept / kept[-1] * (len(kept) - 1)
    )
    proxyseg.segment(
        series := write_series(Volume(scan.voxels[kept], grid), tmp_path / "ct"), tmp_path / "out.nii.gz"
    )
    assert_large_organs(proxyseg.read_labels(tmp_path / "out.nii.gz", series), lambda name: truth[name][kept])


def test_a_scan_that_cuts_the_liver_off_has_no_kidneys(scan, truth):
    top = Volume(scan.voxels[38:], Grid((22, *scan.grid.shape[1:]), scan.grid.affine))
    labels = proxyseg.segment(top)
    assert dice(labels["liver"], truth["liver"][38:]) > 0.9
    assert not {"kidney_right", "kidney_left", "gallbladder"} & labels.present.keys()


def test_air_holds_no_organ(scan):
    assert not proxyseg.segment(Volume(np.full_like(scan.voxels, -1000), scan.grid)).present


def test_slabs_agree_with_one_pass(opened, scan, monkeypatch):
    monkeypatch.setattr(predict, "SLAB_VOXELS", 400_000)
    assert_large_organs(proxyseg.segment(scan), opened.segment().__getitem__, 0.98)


def test_a_stray_piece_goes_to_the_organ_around_it():
    logits = torch.zeros(20, 20, 40, 3)
    logits[..., 0], logits[2:18, 2:18, 2:18, 1], logits[4:16, 4:16, 25:37, 2] = 5, 10, 10
    logits[8:12, 8:12, 8:12, 2] = 15
    allowed = keep_plausible(logits, np.full(3, 3.0), slice(0, 20))
    assert (10, 10, 10) in allowed[1] and (10, 10, 10) not in allowed[2] and (10, 10, 30) in allowed[2]


@pytest.mark.parametrize(("ml", "stays"), [(1, False), (3, True)])
def test_a_speck_is_no_gallbladder_but_may_be_another_structure(ml, stays):
    region = Region.of(np.ones((ml, 10, 100), bool))
    kept = without_specks({"gallbladder": region, "adrenal": region}, np.ones(3))
    assert bool(kept["gallbladder"]) == stays and kept["adrenal"] is region


def test_mr_gets_a_message_unless_the_user_knows_better(scan, tmp_path):
    positive = Volume(scan.voxels.clip(0), scan.grid)
    with pytest.raises(InputError, match="looks, from its intensities, like MR"):
        proxyseg.segment(positive)
    with pytest.raises(InputError, match="scan is MR"):
        proxyseg.segment(write_series(scan, tmp_path, Modality="MR"))
    assert "liver" in proxyseg.segment(tmp_path, modality="ct").present


def test_the_command_writes_labels_and_a_preview(capsys, image_file, opened, tmp_path):
    status, output, _ = cli(
        capsys, "segment", image_file, "-o", tmp_path / "out.nii.gz", "--preview", tmp_path / "p.png"
    )
    assert status == 0 and f"{opened.segment().volumes_ml['liver']:.1f} ml" in output
    assert np.array_equal(itk_array(tmp_path / "out.nii.gz"), opened.segment().flatten())
    assert (np.asarray(Image.open(tmp_path / "p.png")) == (221, 130, 101)).all(-1).sum() > 500


@pytest.mark.parametrize("name", ["missing.nii.gz", "junk.nii.gz", "notes.txt"])
def test_the_command_names_a_bad_file_and_writes_nothing(name, capsys, tmp_path):
    for junk in ("junk.nii.gz", "notes.txt"):
        (tmp_path / junk).write_text("not a scan")
    status, _, error = cli(capsys, "segment", tmp_path / name, "-o", tmp_path / "out" / "labels.nii.gz")
    assert status == 2 and name in error and not (tmp_path / "out").exists()


def test_real_scans(real_dicom, shared):
    assert not proxyseg.segment(real_dicom / "head_tilted_uneven").present
    assert 1000 < proxyseg.segment(real_dicom / "liver_feet_first").volumes_ml["liver"] < 2500
    assert {"liver", "spleen", "aorta"} <= proxyseg.segment(shared / "chest_ct.nii.gz").present.keys()
    assert {proxyseg.read_scan(path).modality for path in (shared / "chaos_mr" / "imagesTr").iterdir()} == {
        "MR"
    }
