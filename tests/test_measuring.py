import csv
import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from monai import metrics
from scipy import stats
from skimage.measure import mesh_surface_area

import proxyseg
from proxyseg.lib.imaging.files.mesh import surface
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.measure.agreement import agreement, icc
from proxyseg.lib.measure.overlap import overlap_metrics
from proxyseg.lib.measure.shape import shape_features
from support import block, cli, labels_of, random_grid, random_mask, save, seeds, tiny_scan

TINY = tiny_scan()
GRID = TINY.grid
IBSI_NAMES = {
    "volume_ml": "morph_vol_approx",
    "sphericity": "morph_sphericity",
    "elongation": "morph_pca_elongation",
    "flatness": "morph_pca_flatness",
    "mean": "stat_mean",
    "median": "stat_median",
    "std": "stat_var",
    "skewness": "stat_skew",
    "kurtosis": "stat_kurt",
    "uniformity": "ih_uniformity",
    "entropy": "ih_entropy",
}


@pytest.mark.parametrize("options", [[], ["--modality", "CT", "--bin-width", 1]])
def test_every_feature_matches_the_ibsi_phantom(options, shared, capsys):
    folder = shared / "ibsi"
    reference = {
        row["feature"]: row
        for row in csv.DictReader((folder / "reference_values.csv").read_text().splitlines())
    }
    (ours,) = json.loads(
        cli(capsys, "measure", folder / "image.nii.gz", folder / "mask.nii.gz", "--json", *options)[1]
    ).values()
    ours |= {"volume_ml": ours["volume_ml"] * 1000, "std": ours["std"] ** 2}
    for feature, name in IBSI_NAMES.items():
        expected, tolerance = (float(reference[name][key]) for key in ("reference_value", "tolerance"))
        assert abs(float(f"{ours[feature]:.3g}") - expected) <= tolerance, feature


@given(seeds, strategies.booleans())
def test_shape_matches_the_mesh_and_the_voxels_themselves(rng, uneven):
    grid = random_grid(rng, uneven)
    mask = random_mask(rng, grid.shape)
    mask[1:3, 1:3, 1:3] = True
    ours, (vertices, faces) = shape_features(Region.of(mask), grid), surface(Region.of(mask), grid)
    volume = np.linalg.det((vertices - vertices.mean(0))[faces]).sum() / 6
    least, minor, major = np.linalg.eigvalsh(np.cov(grid.to_world(np.argwhere(mask)).T))
    assert ours["sphericity"] == pytest.approx(
        (36 * np.pi * volume**2) ** (1 / 3) / mesh_surface_area(vertices, faces), rel=1e-4
    )
    assert (ours["elongation"], ours["flatness"]) == pytest.approx(np.sqrt([minor / major, least / major]))


def test_intensities_are_the_scans_own_and_absent_organs_are_absent():
    liver, spleen = block(GRID.shape) > 0, block(GRID.shape, start=9) > 0
    voxels = TINY.voxels + 1000 * liver.astype(np.int16)
    labels = labels_of(GRID, liver=liver, spleen=spleen, stomach=liver & spleen)
    measured = proxyseg.measure(Volume(voxels, GRID), labels)
    values = voxels[liver].astype(float)
    shares = np.unique(values // 25, return_counts=True)[1] / len(values)
    expected = {
        "volume_ml": 90 * 5.625 / 1000,
        "mean": values.mean(),
        "std": values.std(),
        "skewness": stats.skew(values),
        "kurtosis": stats.kurtosis(values),
        "entropy": stats.entropy(shares, base=2),
        "liver_to_spleen_volume_ratio": 1,
        "liver_minus_spleen_hu": values.mean() - voxels[spleen].mean(),
    }
    assert {key: measured["liver"][key] for key in expected} == pytest.approx(expected)
    assert {organ: each["cut_off"] for organ, each in measured.items()} == {"liver": False, "spleen": True}


def test_one_voxel_and_a_name_that_looks_like_code(capsys, tmp_path):
    (one := np.zeros(GRID.shape, np.uint8))[5, 5, 5] = 1
    files = save(tmp_path / "ct.nii", TINY.voxels, GRID), save(tmp_path / "one.nii", one, GRID)
    (tmp_path / "one.json").write_text(json.dumps({"labels": {"=<script>": 1}}))
    status, output, _ = cli(
        capsys, "measure", *files, "--csv", tmp_path / "t.csv", "--report", tmp_path / "r.html"
    )
    assert status == 0 and "sphericity*" in output and "unreliable" in output
    (row,) = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert (row["organ"], row["elongation"], float(row["std"]), float(row["mean"])) == (
        "'=<script>",
        "",
        0,
        TINY.voxels[5, 5, 5],
    )
    assert "=&lt;script&gt;" in (tmp_path / "r.html").read_text()


def test_without_labels_it_segments_and_the_report_names_the_model(image_file, opened, tmp_path):
    measured = proxyseg.measure(image_file, report=tmp_path / "r.html")
    assert {organ: each["volume_ml"] for organ, each in measured.items()} == opened.segment().volumes_ml
    assert opened.segment().made_by in (tmp_path / "r.html").read_text()


@given(seeds)
@pytest.mark.filterwarnings("ignore")
def test_metrics_match_monais(rng):
    spacing = rng.uniform(0.6, 3, 3).round(2)
    grid = Grid((10, 12, 14), np.diag([*spacing[::-1], 1]))
    masks = [random_mask(rng, grid.shape) for _ in "ab"]
    ours = overlap_metrics(*map(Region.of, masks), grid, 2.005)
    pair, options = (
        [torch.from_numpy(mask)[None, None].float() for mask in masks],
        {"include_background": True, "spacing": spacing.tolist()},
    )
    confusion = metrics.get_confusion_matrix(*pair)
    expected = {
        "dice": metrics.compute_dice(*pair),
        "jaccard": metrics.compute_iou(*pair),
        **{
            name: metrics.compute_confusion_matrix_metric(name, confusion)
            for name in ("sensitivity", "specificity", "precision")
        },
        "hd95_mm": metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
        "mean_surface_distance_mm": metrics.compute_average_surface_distance(
            *pair, symmetric=True, **options
        ),
        "surface_dice": metrics.compute_surface_dice(*pair, [2.005], **options),
    }
    assert ours == pytest.approx({name: value.item() for name, value in expected.items()}, rel=1e-4)


def test_icc_matches_the_worked_example_of_shrout_and_fleiss():
    """Psychological Bulletin 86 (1979), table 2: ICC(2,1) is 0.29."""
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
    assert icc(ratings) == pytest.approx((0.290, 0.019, 0.761), abs=5e-4)


def test_agreement_figures():
    truth, predicted = np.array([100.0, 200, 300, 400]), np.array([104.0, 220, 270, 401])
    ours, spread = agreement(predicted, truth), np.std([4, 20, -30, 1], ddof=1)
    assert (ours["bias"], ours["limit_high"]) == pytest.approx((-1.25, -1.25 + 1.96 * spread))
    assert (
        ours["p"] == pytest.approx(stats.ttest_rel(predicted, truth).pvalue) and ours["grade"] == "excellent"
    )
    assert [ours[f"{side}_5_percent"] for side in ("within", "over", "under")] == [0.5, 0.25, 0.25]
    assert agreement(truth, truth)["icc"] == 1 and agreement(truth * 0, truth * 0)["icc"] is None


def test_folders_are_matched_by_case_and_organ_name(capsys, tmp_path):
    for number in range(4):
        truth = block(GRID.shape, 1) + block(GRID.shape, 2, 6)
        truth[2, 4, 5 : 5 + number] = 0
        save(tmp_path / "labelsTr" / f"case{number}.nii.gz", truth, GRID)
        save(tmp_path / "imagesTr" / f"case{number}_0000.nii.gz", TINY.voxels, GRID)
        masks = {"Liver": np.roll(truth == 2, number, 2), "aorta": truth == 1} | (
            {"SPLEEN": truth == 1} if number else {}
        )
        if number < 3:
            proxyseg.write_labels(labels_of(GRID, **masks), tmp_path / "predicted" / f"case{number}.seg.nrrd")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"spleen": 1, "liver": 2}}))
    status, output, error = cli(
        capsys,
        "compare",
        tmp_path / "predicted",
        tmp_path / "labelsTr",
        "--json",
        "--report",
        tmp_path / "r.html",
    )
    result = json.loads(output)
    assert (
        status == 0 and "case3: It has no prediction" in error and result["not_scored"]["case1"] == ["aorta"]
    )
    assert [each["liver"]["dice"] for each in result["cases"].values()] == pytest.approx([1, 5 / 6, 4 / 6])
    assert result["organs"]["spleen"]["dice"] == pytest.approx(2 / 3), "a missed organ counts as zero"
    assert result["agreement"]["liver"]["mean"]["cases"] == 3
    page = (tmp_path / "r.html").read_text()
    assert re.findall(r"<b>(case\d)", page) == ["case0", "case2", "case1"]
    assert {source[:10] for source in re.findall(r'(?:src|href)="([^"]+)', page)} == {"data:image"}
    assert "ICC (95% interval)" in cli(capsys, "compare", tmp_path / "predicted", tmp_path / "labelsTr")[1]


def test_a_cropped_truth_still_counts_what_was_predicted_beyond_it():
    truth = block(GRID.shape) > 0
    crop = Grid.from_axes((3, 5, 6), GRID.steps, GRID.to_world(np.array([2, 4, 5])))
    predicted = labels_of(GRID, liver=truth | (block(GRID.shape, start=8) > 0))
    assert (
        proxyseg.compare(predicted, labels_of(crop, liver=truth[2:5, 4:9, 5:11])).means["liver"]["precision"]
        == 0.5
    )
