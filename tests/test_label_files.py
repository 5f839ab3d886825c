import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK
from hypothesis import given, strategies
from skimage.draw import polygon2mask

import proxyseg
from harness import BIN
from proxyseg import InputError
from proxyseg.lib.imaging.files import nrrd
from proxyseg.lib.imaging.files.naming import Naming
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Algorithm
from proxyseg.lib.imaging.organs import standard_name
from proxyseg.lib.imaging.region import EMPTY
from proxyseg.lib.imaging.volume import Volume
from support import (
    block,
    cli,
    dice,
    itk_array,
    labels_of,
    random_grid,
    random_mask,
    reoriented,
    save,
    save_header,
    seeds,
    tiny_scan,
    tool,
    write_series,
)
from test_reading_dicom import enhanced, transcode

TINY = tiny_scan()
TWO = block(TINY.grid.shape, 1) + block(TINY.grid.shape, 2, start=6)
WHOLE_FORMATS = (".seg.nrrd", ".dcm", ".rtstruct.dcm")


@pytest.fixture(scope="module")
def dicom_scan(series_folder):
    return proxyseg.read_scan(series_folder)


@pytest.fixture(scope="module")
def overlapping(truth):
    """No spleen, and a tumour inside the liver."""
    k, j, i = np.indices(truth.grid.shape)
    tumour = ((k - 40) ** 2 + (j - 50) ** 2 + (i - 35) ** 2 < 30) & truth["liver"]
    masks = {name: truth[name] for name in ("liver", "kidney_right", "kidney_left")}
    labels = labels_of(truth.grid, **masks, **{"Tumör 1": tumour})
    algorithms = dict.fromkeys(masks, Algorithm.AUTOMATIC) | {"Tumör 1": Algorithm.MANUAL}
    return replace(labels, regions={"spleen": EMPTY, **labels.regions}, algorithms=algorithms)


@pytest.mark.parametrize(
    ("spellings", "name"),
    [
        (
            ("Kidney_R", "right kidney", "KIDNEY-RIGHT", "Rt. Kidney", "KidneyR", "rightKidney"),
            "kidney_right",
        ),
        (("Kidney_L", "Left_Kidney", "kidney (left)", "L kidney"), "kidney_left"),
        (("Gall bladder", "GallBladder", "gall_bladder"), "gallbladder"),
        ((" LIVER ",), "liver"),
        (("PTV_70",), "PTV_70"),
        (("Kidney",), "Kidney"),
    ],
)
def test_spellings_agree(spellings, name):
    assert {standard_name(each) for each in spellings} == {name}


@given(
    strategies.dictionaries(
        strategies.integers(1, 300),
        strategies.from_regex(r"[a-z][a-z _]{0,8}[a-z]", fullmatch=True),
        min_size=1,
    ),
    strategies.booleans(),
)
def test_a_mapping_parses_either_way_round(names, value_first):
    text = ", ".join(
        f"{value}={name}" if value_first else f"{name} = {value}" for value, name in names.items()
    )
    assert {segment.value: segment.name for segment in Naming.parse(text).segments} == names


@pytest.mark.parametrize("text", ["1=2", "liver=", "liver=1.5", "liver=-1", "liver=1,spleen", "no-such-file"])
def test_a_bad_mapping_is_refused(text):
    with pytest.raises(InputError):
        Naming.parse(text)


def test_names_come_from_the_option_then_a_sidecar_then_the_defaults(tmp_path, caplog):
    path = save(tmp_path / "labelsTr" / "case.nii.gz", TWO, TINY.grid)
    assert list(proxyseg.read_labels(path).regions) == ["liver", "spleen"]
    assert "Assuming 1=liver,2=spleen" in caplog.text
    caplog.clear()
    (tmp_path / "dataset.json").write_text(
        json.dumps({"labels": {"0": "background", "1": "Spleen", "2": "Kidney_R"}})
    )
    assert list(proxyseg.read_labels(path).regions) == ["spleen", "kidney_right"]
    assert list(proxyseg.read_labels(path, names="aorta=1,2=tumour").regions) == ["aorta", "tumour"]
    assert not caplog.text


def test_names_from_monai_labels_index_go_by_position(tmp_path):
    info = {"label_info": [{"name": "stomach", "idx": 2}, {"name": "liver", "idx": 4}]}
    (tmp_path / "datastore_v2.json").write_text(
        json.dumps({"objects": {"a.b": {"labels": {"final": {"info": info}}}}})
    )
    labels = proxyseg.read_labels(save(tmp_path / "labels" / "final" / "a.b.nii.gz", TWO, TINY.grid))
    assert np.array_equal(labels["stomach"], TWO == 1) and np.array_equal(labels["liver"], TWO == 2)


def test_float_labels_on_another_grid_and_orientation(tmp_path):
    fine = TWO.repeat(2, 2).astype(np.float32)
    grid = Grid.from_axes(
        fine.shape, TINY.grid.steps * [[0.5], [1], [1]], TINY.grid.to_world(np.array([0, 0, -0.25]))
    )
    other = reoriented(Volume(fine, grid), (2, 0, 1), (0, 2))
    labels = proxyseg.read_labels(save(tmp_path / "labels.nii", other.voxels, other.grid), TINY)
    assert np.array_equal(labels.flatten(), TWO)


@pytest.mark.parametrize(
    ("voxels", "shift", "cause"),
    [(TWO, 500, "do not overlap"), (TWO * 0.4, 0, "fractions"), (TINY.voxels, 0, "the scan itself")],
)
def test_wrong_labels_are_named(voxels, shift, cause, tmp_path):
    grid = Grid.from_axes(TINY.grid.shape, TINY.grid.steps, TINY.grid.affine[:3, 3] + shift)
    with pytest.raises(InputError, match=cause):
        proxyseg.read_labels(save(tmp_path / "labels.nii", voxels, grid), TINY)


@pytest.mark.parametrize("extension", WHOLE_FORMATS)
def test_overlapping_structures_come_back_whole(extension, overlapping, dicom_scan, tmp_path):
    proxyseg.write_labels(overlapping, path := tmp_path / f"labels{extension}", dicom_scan)
    read = proxyseg.read_labels(path, dicom_scan)
    assert list(read.present) == list(overlapping.present) and read.algorithm("Tumör 1") == "MANUAL"
    assert all(np.array_equal(read[name], overlapping[name]) for name in read.present)


@pytest.mark.parametrize("extension", [".nii.gz", ".nii", ".nrrd", ".mha"])
def test_flat_formats_keep_names_and_geometry(extension, overlapping, image_file, tmp_path, caplog):
    proxyseg.write_labels(overlapping, path := tmp_path / f"labels{extension}")
    assert "smaller one wins" in caplog.text
    image, source = SimpleITK.ReadImage(path), SimpleITK.ReadImage(image_file)
    assert image.IsSameImageGeometryAs(source, 1e-4) and np.unique(itk_array(path)).tolist() == [
        0,
        1,
        3,
        4,
        10,
    ]
    read = proxyseg.read_labels(path)
    assert np.array_equal(read["tumör_1"], overlapping["Tumör 1"]) and not read.guessed


@given(rng=seeds, extension=strategies.sampled_from(WHOLE_FORMATS), multiframe=strategies.booleans())
def test_any_mask_round_trips_on_oblique_tilted_uneven_slices(rng, extension, multiframe, tmp_path_factory):
    folder, steps = tmp_path_factory.mktemp("trip"), random_grid(rng).steps.copy()
    steps[2] = np.cross(steps[0], steps[1]) + rng.choice((0, 0.3)) * steps[1]
    heights = np.r_[0, np.repeat((1, rng.choice((1, 2))), 4).cumsum()]
    grid = Grid.from_axes((9, 7, 11), steps, rng.uniform(-200, 200, 3), heights / heights[-1] * 8)
    blank = Volume(np.zeros(grid.shape, np.int16), grid)
    scan = proxyseg.read_scan(
        save_header(enhanced(blank), folder / "ct") if multiframe else write_series(blank, folder)
    )
    masks = {name: random_mask(rng, grid.shape) for name in ("liver", "tumour")}
    proxyseg.write_labels(labels_of(scan.grid, **masks), folder / f"out{extension}", scan)
    read = proxyseg.read_labels(folder / f"out{extension}", scan)
    assert all(np.array_equal(read[name], mask) for name, mask in masks.items())


def test_dcmqi_reads_our_seg_exactly_with_the_right_codes(overlapping, dicom_scan, image_file, tmp_path):
    proxyseg.write_labels(overlapping, tmp_path / "seg.dcm", dicom_scan)
    command = [BIN / "segimage2itkimage", "--inputDICOM", "seg.dcm", "--outputDirectory", "."]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    described = [
        each
        for group in json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"]
        for each in group
    ]
    assert [
        (
            each["SegmentedPropertyTypeCodeSequence"]["CodeValue"],
            each.get("SegmentedPropertyTypeModifierCodeSequence", {}).get("CodeMeaning"),
            each["SegmentAlgorithmType"],
        )
        for each in described
    ] == [
        ("10200004", None, "AUTOMATIC"),
        ("64033007", "Right", "AUTOMATIC"),
        ("64033007", "Left", "AUTOMATIC"),
        ("85756007", None, "MANUAL"),
    ]
    for number, name in enumerate(overlapping.present, 1):
        image = SimpleITK.ReadImage(tmp_path / f"{number}.nrrd")
        on_scan = SimpleITK.Resample(
            image, SimpleITK.ReadImage(image_file), interpolator=SimpleITK.sitkNearestNeighbor
        )
        assert np.array_equal(SimpleITK.GetArrayFromImage(on_scan) > 0, overlapping[name])


def assert_seg_round_trips(source, path):
    scan = proxyseg.read_scan(source)
    proxyseg.write_labels(labels_of(scan.grid, liver=TWO == 1), path, scan)
    assert np.array_equal(proxyseg.read_labels(path, scan)["liver"], TWO == 1)
    return pydicom.dcmread(path)


def test_a_seg_of_an_enhanced_scan_that_states_its_geometry_for_each_frame(tmp_path):
    whole = enhanced(TINY)
    for groups in whole.PerFrameFunctionalGroupsSequence:
        groups.update(whole.SharedFunctionalGroupsSequence[0])
    whole.SharedFunctionalGroupsSequence = [pydicom.Dataset()]
    assert_seg_round_trips(save_header(whole, tmp_path / "mr"), tmp_path / "seg.dcm")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "stated",
    [{"LossyImageCompression": "01"}, {"PatientSex": "U"}, {"PatientBirthDate": "00000000"}],
    ids=str,
)
def test_a_seg_repeats_what_a_lossy_or_anonymised_scan_states(stated, tmp_path):
    seg = assert_seg_round_trips(write_series(TINY, tmp_path / "ct", **stated), tmp_path / "seg.dcm")
    assert {keyword: seg.get(keyword) for keyword in stated} == stated


def test_dcmqis_two_kidneys_differ_only_by_their_coded_side(tmp_path):
    def code(value, meaning):
        return {"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning}

    segments = [
        {
            "labelID": value,
            "SegmentAlgorithmType": "MANUAL",
            "SegmentedPropertyCategoryCodeSequence": code("91723000", "Anatomical Structure"),
            "SegmentedPropertyTypeCodeSequence": code("64033007", "Kidney"),
            "SegmentedPropertyTypeModifierCodeSequence": side,
        }
        for value, side in enumerate((code("7771000", "Left"), code("24028007", "Right")), 1)
    ]
    (tmp_path / "meta.json").write_text(
        json.dumps({"segmentAttributes": [segments], "SeriesNumber": "3", "InstanceNumber": "1"})
    )
    save(tmp_path / "two.nii", TWO, TINY.grid)
    scan = write_series(TINY, tmp_path / "ct")
    options = (
        "--inputImageList two.nii --inputDICOMDirectory ct --inputMetadata meta.json --outputDICOM seg.dcm"
    )
    subprocess.run([BIN / "itkimage2segimage", *options.split()], cwd=tmp_path, check=True)
    assert {each.SegmentLabel for each in pydicom.dcmread(tmp_path / "seg.dcm").SegmentSequence} == {"Kidney"}
    read = proxyseg.read_labels(tmp_path / "seg.dcm", scan)
    assert np.array_equal(read["kidney_left"], TWO == 1) and np.array_equal(read["kidney_right"], TWO == 2)


@pytest.mark.parametrize("extension", [".dcm", ".rtstruct.dcm"])
def test_deflated_labels(extension, overlapping, dicom_scan, tmp_path):
    proxyseg.write_labels(overlapping, path := tmp_path / f"labels{extension}", dicom_scan)
    read = proxyseg.read_labels(transcode(path, pydicom.uid.DeflatedExplicitVRLittleEndian), dicom_scan)
    assert np.array_equal(read["liver"], overlapping["liver"])


def test_voxel_centres_on_a_contours_path_are_inside(tmp_path):
    scan = proxyseg.read_scan(write_series(TINY, tmp_path / "ct"))
    proxyseg.write_labels(labels_of(scan.grid, liver=TWO == 1), path := tmp_path / "a.rtss.dcm", scan)
    structures = pydicom.dcmread(path)
    del structures.ROIContourSequence[0].ContourSequence[1:]
    corners = scan.grid.to_world(np.array([(3, 2, 2), (3, 2, 8), (3, 8, 2)]))
    contour = structures.ROIContourSequence[0].ContourSequence[0]
    contour.ContourData, contour.NumberOfContourPoints = corners.round(2).ravel().tolist(), 3
    structures.save_as(path)
    k, j, i = np.indices(scan.grid.shape)
    triangle = (k == 3) & (j >= 2) & (i >= 2) & (j + i <= 10)
    assert np.array_equal(proxyseg.read_labels(path, scan)["liver"], triangle)


def test_a_cropped_seg_with_shuffled_frames(overlapping, dicom_scan, tmp_path):
    proxyseg.write_labels(overlapping, path := tmp_path / "seg.dcm", dicom_scan)
    seg = pydicom.dcmread(path)
    order = np.random.default_rng(0).permutation(seg.NumberOfFrames)
    pixels = seg.pixel_array[order, 8:-7, 5:-6]
    seg.PerFrameFunctionalGroupsSequence = [seg.PerFrameFunctionalGroupsSequence[at] for at in order]
    for frame in seg.PerFrameFunctionalGroupsSequence:
        plane = frame.PlanePositionSequence[0]
        plane.ImagePositionPatient = [
            f"{at:.4f}"
            for at in np.array(plane.ImagePositionPatient, float) + (5, 8) @ dicom_scan.grid.steps[:2]
        ]
    seg.Rows, seg.Columns = pixels.shape[1:]
    seg.PixelData = pydicom.pixel_data_handlers.util.pack_bits(pixels)
    seg.save_as(path)
    for read in (proxyseg.read_labels(path, dicom_scan), proxyseg.read_labels(path).onto(dicom_scan.grid)):
        assert all(np.array_equal(read[name], overlapping[name]) for name in overlapping.present)


def test_an_independent_fill_of_our_rtstruct_matches(overlapping, dicom_scan, tmp_path):
    proxyseg.write_labels(overlapping, path := tmp_path / "rs.dcm", dicom_scan, format="rtstruct")
    structures, grid = pydicom.dcmread(path), dicom_scan.grid
    slices = {frame.header.SOPInstanceUID: k for k, frame in enumerate(dicom_scan.frames)}
    assert structures.ApprovalStatus == "UNAPPROVED" and structures.PatientName == "Phantöm^Secret"
    for roi, contours in zip(structures.StructureSetROISequence, structures.ROIContourSequence, strict=True):
        mask = np.zeros(grid.shape, bool)
        for contour in contours.ContourSequence:
            points = (np.reshape(contour.ContourData, (-1, 3)) - grid.affine[:3, 3]) / np.diag(grid.steps)
            k = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
            assert points[:, 2] == pytest.approx(k, abs=1e-3)
            mask[k] ^= polygon2mask(grid.shape[1:], points[:, 1::-1])
        assert np.array_equal(mask, overlapping[roi.ROIName])


@pytest.mark.parametrize("name", ["seg", "rtstruct"])
@pytest.mark.parametrize("source", ["phantom", "head_tilted_uneven", "planning_ct_rtstruct"])
def test_dciodvfy_finds_no_error(name, source, overlapping, dicom_scan, request, tmp_path):
    if source != "phantom":
        dicom_scan = proxyseg.read_scan(request.getfixturevalue("real_dicom") / source)
        overlapping = labels_of(
            dicom_scan.grid,
            kidney_left=block(dicom_scan.grid.shape),
            other=block(dicom_scan.grid.shape, start=13),
        )
    proxyseg.write_labels(overlapping, tmp_path / "out.dcm", dicom_scan, format=name)
    report = subprocess.run([tool("dciodvfy"), tmp_path / "out.dcm"], capture_output=True).stderr.decode(
        "latin-1"
    )
    assert {"seg": "Segmentation", "rtstruct": "RTStructureSet"}[name] in report
    assert [line for line in report.splitlines() if line.startswith("Error")] == []


def test_the_real_rtstruct_matches_its_labelmap(real_dicom, shared):
    folder = real_dicom / "planning_ct_rtstruct"
    path = next(each for each in folder.rglob("*.dcm") if each.parent.name != "ct")
    names = "Stomach_duo_planCT=stomach,bowel sm planct=bowel"
    for scan in (proxyseg.read_scan(folder), reoriented(proxyseg.read_scan(folder), (2, 0, 1), (1,))):
        ours = proxyseg.read_labels(path, scan, names=names)
        theirs = proxyseg.read_labels(shared / "dicom" / "planning_ct_labels.nii.gz", scan)
        assert min(dice(ours[name], theirs[name]) for name in ("stomach", "bowel")) > 0.99


@pytest.mark.parametrize("extension", [".dcm", ".rtstruct.dcm"])
def test_dicom_labels_of_another_scan_or_cut_short_are_refused(
    extension, overlapping, dicom_scan, scan, tmp_path
):
    proxyseg.write_labels(overlapping, path := tmp_path / f"labels{extension}", dicom_scan)
    with pytest.raises(InputError, match="another scan"):
        proxyseg.read_labels(path, write_series(scan, tmp_path / "other"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="truncated"):
        proxyseg.read_labels(path, dicom_scan)


@pytest.mark.parametrize("flips", [(), (1,)])
def test_meshes_are_closed_outward_and_in_patient_coordinates(flips, truth, scan, tmp_path):
    spleen = reoriented(Volume(truth["spleen"], scan.grid), (0, 1, 2), flips)
    for name in ("spleen.stl", "spleen.obj"):
        proxyseg.write_labels(labels_of(spleen.grid, spleen=spleen.voxels), tmp_path / name)
    stl = np.frombuffer((tmp_path / "spleen.stl").read_bytes()[84:], [("v", "<f4", (4, 3)), ("", "<u2")])[
        "v"
    ][:, 1:]
    rows = [line.split() for line in (tmp_path / "spleen.obj").read_text().splitlines()]
    vertices, faces = (np.array([row[1:] for row in rows if row[0] == kind], float) for kind in "vf")
    for corners in (stl.astype(float), vertices[faces.astype(int) - 1]):
        assert np.linalg.det(corners).sum() / 6000 == pytest.approx(truth.volumes_ml["spleen"], rel=0.02)
        assert corners.mean((0, 1)) == pytest.approx(
            scan.grid.to_world(np.argwhere(truth["spleen"])).mean(0), abs=4
        )


def test_an_input_is_never_overwritten(capsys, tmp_path):
    image, labels = (
        save(tmp_path / "ct.nii.gz", TINY.voxels, TINY.grid),
        save(tmp_path / "labels.nii.gz", TWO, TINY.grid),
    )
    os.link(image, tmp_path / "alias.nii.gz")
    series = write_series(TINY, tmp_path / "series")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for source, output in (
        (image, image),
        (image, labels),
        (image, tmp_path / "alias.nii.gz"),
        (series, series / "003.dcm"),
    ):
        status, _, error = cli(capsys, "convert", source, labels, "-o", output)
        assert status == 2 and "never overwritten" in error
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "a.dcm"], "not DICOM"),
        (["-o", "a.xyz"], "The formats are"),
        (["-o", "a.nii.gz", "--format", "stl"], "End it with .stl"),
    ],
)
def test_an_output_that_cannot_be_written_is_explained(
    options, cause, capsys, image_file, label_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, _, error = cli(capsys, "convert", image_file, label_file, *options)
    assert status == 2 and cause in error and not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(truth, tmp_path, monkeypatch):
    (path := tmp_path / "labels.nii.gz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        proxyseg.write_labels(truth, path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_a_value_saved_with_a_decimal_point_is_still_whole():
    assert Naming.parse({"labels": {"background": 0.0, "liver": 2.0}}) == Naming.parse("2=liver")
    with pytest.raises(InputError, match="whole number"):
        Naming.parse({"liver": 2.5})


@pytest.mark.parametrize("name", ["labels.nrrd", "labels.seg.nrrd"])
def test_writing_in_slabs_changes_nothing(name, truth, monkeypatch, tmp_path):
    monkeypatch.setattr(nrrd, "SLAB_VOXELS", 7 * 128 * 120)
    proxyseg.write_labels(truth, tmp_path / name)
    assert np.array_equal(itk_array(tmp_path / name), truth.flatten())
