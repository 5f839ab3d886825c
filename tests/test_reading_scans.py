import gzip
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given

import proxyseg
from proxyseg import InputError
from support import nifti_image, save, seeds, tiny_scan

CLEAN = tiny_scan()
RAS = nifti_image(CLEAN).affine


def assert_clean(path):
    scan = proxyseg.read_scan(path)
    assert scan.grid.matches(CLEAN.grid)
    assert scan.voxels == pytest.approx(CLEAN.voxels, abs=0.01)


def skewed():
    return nifti_image(CLEAN, affine=RAS + np.array([[0, 1e-3, 0, 0], *np.zeros((3, 4))]))


def qform_only():
    image = nifti_image(CLEAN)
    image.set_qform(RAS, 1)
    image.set_sform(np.eye(4), 0)
    return image


def in_metres():
    image = nifti_image(CLEAN, affine=np.diag([1e-3, 1e-3, 1e-3, 1]) @ RAS)
    image.header.set_xyzt_units("meter", "sec")
    return image


def scaled():
    image = nifti_image(CLEAN, ((CLEAN.voxels + 1024) * 2).astype(np.uint16))
    image.header.set_slope_inter(0.5, -1024)
    return image


NIFTI_VARIANTS = {
    "skewed": skewed,
    "qform only": qform_only,
    "metres": in_metres,
    "scaled": scaled,
    "float": lambda: nifti_image(CLEAN, CLEAN.voxels.astype(float)),
    "trailing axis": lambda: nifti_image(CLEAN, CLEAN.voxels[None]),
    "nifti 2": lambda: nibabel.Nifti2Image(CLEAN.voxels.T, RAS),
    "big endian": lambda: nibabel.Nifti1Image(CLEAN.voxels.T, RAS, nibabel.Nifti1Header(endianness=">")),
}


@pytest.mark.parametrize("variant", NIFTI_VARIANTS)
def test_nifti_variants_read_as_the_clean_file(variant, tmp_path):
    nibabel.save(NIFTI_VARIANTS[variant](), tmp_path / "scan.nii.gz")
    assert_clean(tmp_path / "scan.nii.gz")


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_formats_and_awkward_names(extension, tmp_path):
    image = SimpleITK.ReadImage(save(tmp_path / "clean.nii", CLEAN.voxels, CLEAN.grid))
    SimpleITK.WriteImage(image, written := tmp_path / f"written{extension}", useCompression=True)
    assert_clean(written.rename(tmp_path / f"Müller v1.2_0000{extension.upper()}"))


@pytest.mark.parametrize("extension", [".nhdr", ".mhd"])
def test_a_detached_header_is_read_only_under_its_own_extension(extension, tmp_path):
    image = SimpleITK.ReadImage(save(tmp_path / "clean.nii", CLEAN.voxels, CLEAN.grid))
    SimpleITK.WriteImage(image, header := tmp_path / f"scan{extension}")
    assert_clean(header)
    disguised = header.rename(header.with_suffix({".nhdr": ".nrrd", ".mhd": ".mha"}[extension]))
    with pytest.raises(InputError, match="another file"):
        proxyseg.read_scan(disguised)


def test_nrrd_in_metres_with_a_trailing_axis(tmp_path):
    header = [
        "NRRD0004", "type: short", "dimension: 4", "space: right-anterior-superior", "sizes: 24 20 12 1",
        "space directions: (-0.0015,0,0) (0,-0.00125,0) (0,0,0.003) none", 'space units: "m" "m" "m"',
        "kinds: domain domain domain list", "endian: little", "encoding: raw",
        "space origin: (0.01,-0.02,0.005)", "", "",
    ]  # fmt: skip
    (tmp_path / "scan.nrrd").write_bytes("\n".join(header).encode() + CLEAN.voxels.tobytes())
    assert_clean(tmp_path / "scan.nrrd")


def test_nans_take_their_neighbours_value_and_nan_padding_is_air(tmp_path):
    voxels = np.full(CLEAN.grid.shape, 60, np.float32)
    voxels[0], voxels[1], voxels[5, 5, 5], voxels[6, 0, 0] = np.nan, -1000, np.nan, np.inf
    read = proxyseg.read_scan(save(tmp_path / "scan.nii", voxels, CLEAN.grid)).voxels
    assert (read[:2] == -1000).all() and (read[2:] == 60).all()


def unoriented():
    image = nifti_image(CLEAN)
    image.set_sform(None, 0)
    image.set_qform(None, 0)
    return nibabel.Nifti1Image(CLEAN.voxels.T, None, image.header)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nifti_image(CLEAN, np.stack([CLEAN.voxels] * 3)), "time or channel axis, with 3"),
        (nifti_image(CLEAN, CLEAN.voxels[0]), "2D"),
        (nifti_image(CLEAN, CLEAN.voxels[:1]), "2D"),
        (nifti_image(CLEAN, np.zeros(CLEAN.grid.shape, [(c, "u1") for c in "RGB"])), "colour"),
        (nifti_image(CLEAN, np.full(CLEAN.grid.shape, np.nan)), "NaN"),
        (nifti_image(CLEAN, affine=np.diag([1e-3, 1e-3, 1e-3, 1])), "voxel size or unit"),
        (unoriented(), "no orientation"),
    ],
)
def test_what_is_no_scan_is_named(image, cause, tmp_path):
    nibabel.save(image, tmp_path / "scan.nii.gz")
    with pytest.raises(InputError, match=rf"scan\.nii\.gz: .*{cause}"):
        proxyseg.read_scan(tmp_path / "scan.nii.gz")


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(extension, compressed, kept, tmp_path):
    image = SimpleITK.ReadImage(save(tmp_path / "clean.nii", CLEAN.voxels, CLEAN.grid))
    SimpleITK.WriteImage(image, path := tmp_path / f"scan{extension}", useCompression=compressed)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match="truncated or corrupt"):
        proxyseg.read_scan(path)


@given(rng=seeds)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_reads_or_gets_a_message(rng, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "damaged.nii"
    data = np.frombuffer(nifti_image(CLEAN).to_bytes(), np.uint8).copy()
    data[rng.integers(352, size=6)] = rng.integers(256, size=6)
    path.write_bytes(data.tobytes())
    try:
        assert np.isfinite(proxyseg.read_scan(path).voxels).all()
    except InputError as error:
        assert str(error).startswith("damaged.nii: ")


def test_a_huge_image_is_refused_from_its_header_within_a_memory_cap(tmp_path):
    header = nifti_image(CLEAN).header
    header.set_data_shape((2048, 2048, 2048))
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    capped = "import resource, runpy; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)); "
    code = capped + "runpy.run_module('proxyseg', run_name='__main__')"
    command = [sys.executable, "-X", "importtime", "-c", code, "segment", "huge.nii.gz", "-o", "out.nii.gz"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 2 and "past the limit of 600,000,000" in run.stderr
    assert "torch" not in run.stderr, "a refusal must not wait for torch to load"
