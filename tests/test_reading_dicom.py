import shutil

import numpy as np
import pydicom
import pytest
from hypothesis import given
from pydicom import Dataset, uid
from pydicom.fileset import FileSet

import proxyseg
from proxyseg import InputError
from proxyseg.lib.imaging.files.dicom_common import item
from proxyseg.lib.imaging.files.dicom_series import read_header
from proxyseg.lib.imaging.files.dicom_stack import stored_pixels
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.volume import Volume
from support import itk_array, random_grid, save_header, seeds, slice_headers, tiny_scan, write_series

CLEAN = tiny_scan(shape=(12, 60, 64))
SYNTAXES = (uid.ExplicitVRLittleEndian, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian)


def assert_clean(path, **options):
    scan = proxyseg.read_scan(path, **options)
    assert scan.grid.matches(CLEAN.grid) and scan.modality == "CT"
    assert np.array_equal(scan.voxels, CLEAN.voxels)


def test_an_untidy_export_reads_as_a_clean_one(tmp_path):
    headers = list(slice_headers(CLEAN))
    for name, header in zip(np.random.default_rng(0).permutation(12), headers, strict=True):
        header.InstanceNumber = int(name)
        save_header(header, tmp_path / f"part {name % 3}" / "deep" / f"IM{name}")
    save_header(headers[3], tmp_path / "copy of IM3.dcm")
    headers[4].SOPInstanceUID = uid.generate_uid()
    save_header(headers[4], tmp_path / "sent again")
    scout = headers[0]
    scout.update(
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    )
    save_header(scout, tmp_path / "scout")
    save_header(next(slice_headers(CLEAN)), tmp_path / "lone image of another series")
    save_header(
        item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2", Modality="SR"), tmp_path / "report"
    )
    (tmp_path / "._IM1").write_bytes(b"\0\5\26\7" + bytes(200))
    (tmp_path / "README.txt").write_text("exported by a viewer")
    assert_clean(tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_a_dicomdir_or_any_one_file_stands_for_the_series(tmp_path):
    disc = FileSet()
    for path in write_series(CLEAN, tmp_path / "loose").iterdir():
        disc.add(path)
    disc.write(tmp_path / "disc")
    for path in ("disc", "disc/DICOMDIR", "loose/005.dcm"):
        assert_clean(tmp_path / path)


def test_files_without_a_preamble(tmp_path):
    for k, header in enumerate(slice_headers(CLEAN)):
        header.is_little_endian = header.is_implicit_VR = True
        header.save_as(tmp_path / str(k))
    assert_clean(tmp_path)


def test_a_rescale_that_differs_by_slice(tmp_path):
    for k, header in enumerate(slice_headers(CLEAN)):
        header.RescaleSlope, header.RescaleIntercept = 1 / (1 + k % 2), -1000 - k
        header.PixelData = ((CLEAN.voxels[k] + 1000 + k) * (1 + k % 2)).astype("<u2").tobytes()
        save_header(header, tmp_path / str(k))
    assert_clean(tmp_path)


def test_signed_12_bit_values_with_junk_above_them(tmp_path):
    for k, header in enumerate(
        slice_headers(CLEAN, BitsStored=12, HighBit=11, PixelRepresentation=1, RescaleIntercept=0)
    ):
        header.PixelData = (CLEAN.voxels[k] & 0x0FFF | 0x4000).astype("<i2").tobytes()
        save_header(header, tmp_path / str(k))
    assert_clean(tmp_path)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_enhanced_multi_frame_in_any_order(syntax, tmp_path):
    assert_clean(transcode(save_header(enhanced(CLEAN), tmp_path / "enhanced"), syntax))


@pytest.mark.parametrize("frames", [1, 4])
def test_a_scan_split_over_enhanced_files(frames, tmp_path):
    for number in range(12 // frames):
        part, own = enhanced(CLEAN), slice(number * frames, (number + 1) * frames)
        part.SeriesInstanceUID, part.NumberOfFrames = "1.2.3", frames
        part.PerFrameFunctionalGroupsSequence = list(part.PerFrameFunctionalGroupsSequence)[own]
        part.PixelData = np.frombuffer(part.PixelData, "<u2").reshape(12, -1)[own].tobytes()
        save_header(part, tmp_path / str(number))
    assert_clean(tmp_path / "1")


def test_a_phase_in_an_enhanced_file_of_its_own_is_read_alone(tmp_path):
    for name, scan in (("plain", CLEAN), ("arterial", Volume(CLEAN.voxels + 50, CLEAN.grid))):
        (phase := enhanced(scan)).SeriesInstanceUID = "1.2.3"
        save_header(phase, tmp_path / name)
    (tmp_path / "damaged.dcm").touch()
    assert_clean(tmp_path / "plain")


def transcode(path, syntax):
    header = pydicom.dcmread(path)
    if syntax.is_compressed:
        header.compress(syntax)
    header.file_meta.TransferSyntaxUID, header.is_implicit_VR = syntax, False
    header.save_as(path)
    return path


def enhanced(scan):
    headers = list(slice_headers(scan))
    order = np.random.default_rng(1).permutation(len(headers))
    whole = Dataset({key: value for key, value in headers[0].items() if key.group != 0x7FE0})
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedCTImageStorage, len(order)
    whole.PixelData = b"".join((scan.voxels[k] + 1200 + k).astype("<u2").tobytes() for k in order)
    whole.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=whole.ImageOrientationPatient)],
            PixelMeasuresSequence=[
                item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness)
            ],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=headers[k].ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1200 - int(k))],
        )
        for k in order
    ]
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleIntercept"):
        delattr(whole, keyword)
    return whole


@given(rng=seeds)
def test_every_voxel_lands_where_its_header_says(rng, tmp_path_factory):
    """Oblique, tilted, and with a change of step halfway."""
    steps = random_grid(rng).steps.copy()
    steps[2] = np.cross(steps[0], steps[1]) * 0.5 + rng.uniform(-0.3, 0.3) * steps[1]
    heights = np.r_[0, np.repeat((1, rng.choice((1, 1.5, 2, 3))), 5).cumsum()]
    grid = Grid.from_axes((11, 4, 5), steps, rng.uniform(-200, 200, 3), heights / heights[-1] * 10)
    original = Volume(rng.integers(0, 999, grid.shape).astype(np.int16), grid)
    scan = proxyseg.read_scan(write_series(original, tmp_path_factory.mktemp("any")))
    indices = np.moveaxis(np.indices(grid.shape), 0, -1)
    assert np.array_equal(scan.voxels, original.voxels)
    assert scan.grid.to_world(indices) == pytest.approx(grid.to_world(indices), abs=1e-3)


def test_several_series_are_listed_and_one_can_be_picked(tmp_path):
    write_series(CLEAN, tmp_path, "a", SeriesInstanceUID="1.2.3")
    write_series(tiny_scan(1), tmp_path, "b", SeriesNumber=7, SeriesDescription="late")
    with pytest.raises(
        InputError, match=r"(?s)--series.*number 2, 'portal', 12 slices, 1.2.3.*number 7, 'late'"
    ):
        proxyseg.read_scan(tmp_path)
    for choice in ("2", "Portal", "1.2.3", "#1"):
        assert_clean(tmp_path, series=choice)
    with pytest.raises(InputError, match="no series '9'"):
        proxyseg.read_scan(tmp_path, series="9")


@pytest.mark.parametrize("missing", [[1], [5], [10], [4, 5, 6], [3, 5]])
def test_missing_slices_are_named(missing, tmp_path):
    write_series(CLEAN, tmp_path)
    for k in missing:
        (tmp_path / f"{k:03d}.dcm").unlink()
    with pytest.raises(InputError, match=r"missing: there is a gap of (6|12) mm.*step is 3 mm"):
        proxyseg.read_scan(tmp_path)


def test_two_phases_in_one_series_are_a_time_axis(tmp_path):
    for phase in (0, 1):
        write_series(tiny_scan(phase), tmp_path, f"phase{phase}-", SeriesInstanceUID="1.2.3")
    with pytest.raises(InputError, match="time axis"):
        proxyseg.read_scan(tmp_path)


@pytest.mark.parametrize("kept", [0, 140, 200, 400, 700, 2000, -10])
@pytest.mark.filterwarnings("ignore")
def test_a_truncated_end_slice_is_not_just_left_out(kept, tmp_path):
    path = write_series(CLEAN, tmp_path) / "011.dcm"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"011\.dcm.*truncated"):
        proxyseg.read_scan(tmp_path)


def test_folders_without_a_scan(tmp_path):
    with pytest.raises(InputError, match="no DICOM image"):
        proxyseg.read_scan(tmp_path)
    save_header(next(slice_headers(CLEAN)), tmp_path / "one")
    with pytest.raises(InputError, match="2D"):
        proxyseg.read_scan(tmp_path)
    write_series(CLEAN, tmp_path, SamplesPerPixel=3)
    with pytest.raises(InputError, match="colour"):
        proxyseg.read_scan(tmp_path)


def test_every_lossless_transfer_syntax_gives_the_same_pixels(real_dicom):
    files = sorted((real_dicom / "encodings").glob("CTImage*"))
    expected = pydicom.dcmread(
        next(file for file in files if "_LittleEndianExplicit" in file.name)
    ).pixel_array
    assert len(files) == 7
    for file in files:
        assert np.array_equal(stored_pixels(read_header(file))[0], expected), file.name


def test_real_enhanced_ct_matches_itk(real_dicom, tmp_path):
    path = shutil.copy(real_dicom / "encodings" / "enhanced_ct.dcm", tmp_path)
    ours, theirs = proxyseg.read_scan(path).voxels, itk_array(path)
    assert np.array_equal(ours, theirs) or np.array_equal(ours, theirs[::-1])


def test_real_tilted_uneven_series_keeps_its_slices(real_dicom):
    scan = proxyseg.read_scan(real_dicom / "head_tilted_uneven")
    stated = np.array([frame.header.ImagePositionPatient for frame in scan.frames], float)
    assert scan.grid.to_world(np.outer(np.arange(28), (1, 0, 0))) == pytest.approx(stated, abs=1e-3)
    assert np.array_equal(scan.voxels[9], itk_array(scan.frames[9].header.filename)[0])
