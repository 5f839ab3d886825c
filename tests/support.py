"""Ways to make inputs, and to check results, that many tests share."""

import io
import json
import os
import shutil
import time
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import requests
import SimpleITK
from hypothesis import strategies
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from scipy import ndimage
from scipy.spatial.transform import Rotation

from proxyseg.lib.cli.main import main
from proxyseg.lib.imaging.files import nifti
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume

SMALL = (128, 120, 60)
ORIENTATIONS = [
    (axes, tuple(axis for axis in range(3) if flips[axis]))
    for axes in permutations(range(3))
    for flips in product((False, True), repeat=3)
]
seeds = strategies.integers(0, 2**32 - 1).map(np.random.default_rng)


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def deepest(mask):
    """A mask's most central voxel as [i, j, k]."""
    depth = ndimage.distance_transform_cdt(np.pad(mask, 1))[1:-1, 1:-1, 1:-1]
    return [int(at) for at in np.unravel_index(depth.argmax(), mask.shape)[::-1]]


def restored(array, axes, flips):
    return np.flip(array.transpose(axes), flips)


def reoriented(scan, axes, flips):
    """The same patient, stored with other axes. Worked out apart from the code under test."""
    voxels = restored(scan.voxels, axes, flips)
    steps, origin = scan.grid.affine[:3, 2::-1].T[list(axes)], scan.grid.affine[:3, 3].copy()
    for axis in flips:
        origin += steps[axis] * (voxels.shape[axis] - 1)
        steps[axis] *= -1
    return Volume(np.ascontiguousarray(voxels), Grid.from_axes(voxels.shape, steps[::-1], origin))


def random_grid(rng, uneven=False):
    shape = tuple(rng.integers(5, 14, 3).tolist())
    steps = Rotation.random(random_state=rng).as_matrix() * rng.uniform(0.5, 4, (3, 1)) * rng.choice((-1, 1))
    heights = np.r_[0, rng.uniform(1, 3, shape[0] - 1).cumsum()]
    positions = heights / heights[-1] * (shape[0] - 1) if uneven else None
    return Grid.from_axes(shape, steps, rng.uniform(-300, 300, 3), positions)


def random_mask(rng, shape):
    mask = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0, 1.5)) > 0.03
    mask[tuple(rng.integers(shape))] = True
    return mask


def labels_of(grid, **masks):
    return Labels(grid, {name: Region.of(mask) for name, mask in masks.items()})


def tiny_scan(seed=0, shape=(12, 20, 24)):
    voxels = np.random.default_rng(seed).integers(-200, 300, shape).astype(np.int16)
    return Volume(voxels, Grid.from_axes(shape, np.diag([1.5, 1.25, 3]), np.array([-10.0, 20, 5])))


def block(shape, value=1, start=2):
    labelmap = np.zeros(shape, np.uint8)
    labelmap[start : start + 3, 4:9, 5:11] = value
    return labelmap


def save(path, voxels, grid):
    path.parent.mkdir(parents=True, exist_ok=True)
    nifti.write_array(voxels, grid, path)
    return path


def nifti_image(scan, voxels=None, affine=None):
    affine = np.diag([-1, -1, 1, 1]) @ scan.grid.affine if affine is None else affine
    return nibabel.Nifti1Image((scan.voxels if voxels is None else voxels).T, affine)


def itk_array(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(path)))


def slice_headers(scan, **overrides):
    """Valid CT files for a scan whose k runs along the slice normal."""
    grid = scan.grid
    shared = {
        key: uid.generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    empty = (
        "PatientBirthDate",
        "PatientSex",
        "ReferringPhysicianName",
        "AccessionNumber",
        "Manufacturer",
        "KVP",
    )
    empty += ("PositionReferenceIndicator", "AcquisitionNumber")
    spacing = np.linalg.norm(grid.steps, axis=1)
    for k, plane in enumerate(scan.voxels):
        header = Dataset()
        header.update(
            dict.fromkeys(empty)
            | shared
            | {
                "SpecificCharacterSet": "ISO_IR 100",
                "PatientName": "Phantöm^Secret",
                "PatientID": "P1",
                "StudyID": "1",
                "StudyDate": "20200101",
                "StudyTime": "120000",
                "SeriesNumber": 2,
                "SeriesDescription": "portal",
                "Modality": "CT",
                "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
                "SOPClassUID": uid.CTImageStorage,
                "SOPInstanceUID": uid.generate_uid(),
                "InstanceNumber": k + 1,
                "ImagePositionPatient": _decimals(grid.to_world(np.array([k, 0, 0]))),
                "ImageOrientationPatient": _decimals((grid.steps / spacing[:, None])[:2].ravel()),
                "PixelSpacing": _decimals(spacing[1::-1]),
                "SliceThickness": f"{spacing[2]:.3f}",
                "Rows": plane.shape[0],
                "Columns": plane.shape[1],
                "SamplesPerPixel": 1,
                "PhotometricInterpretation": "MONOCHROME2",
                "BitsAllocated": 16,
                "BitsStored": 16,
                "HighBit": 15,
                "PixelRepresentation": 0,
                "RescaleSlope": 1,
                "RescaleIntercept": -1200,
                "PixelData": (plane + 1200).astype("<u2").tobytes(),
            }
            | overrides
        )
        yield header


def _decimals(values):
    return [f"{value:.7f}" for value in values]


def save_header(header, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.is_little_endian, header.is_implicit_VR = True, False
    header.save_as(path, write_like_original=False)
    return path


def write_series(scan, folder, prefix="", **overrides):
    for k, header in enumerate(slice_headers(scan, **overrides)):
        save_header(header, folder / f"{prefix}{k:03d}.dcm")
    return folder


def cli(capsys, *arguments):
    """The exit status, and what was printed to standard output and standard error."""
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def eventually(condition, seconds=30, every=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(every)
    return result


def submit(server, image, path, tag="final", headers=None, **params):
    return requests.put(
        f"{server.url}/datastore/label",
        params={"image": image, "tag": tag},
        data={"params": json.dumps(params)},
        files={"label": (path.name, path.read_bytes())},
        headers=headers,
    )


def stored_label(server, image, folder, tag="final"):
    """The path of the downloaded label, or None if there is none."""
    reply = requests.get(f"{server.url}/datastore/label", {"label": image, "tag": tag})
    if reply.status_code == 404:
        return None
    reply.raise_for_status()
    (path := folder / "stored.seg.nrrd").write_bytes(reply.content)
    return path


def listing(server):
    return requests.get(f"{server.url}/datastore/", {"output": "all"}).json()


def tool(name):
    """A program from the system's packages. CI installs them all, so there it may not be missing."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if found is None and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return found or name


def store(orthanc, files):
    for file in files:
        requests.post(f"{orthanc.url}/instances", file.read_bytes()).raise_for_status()
    return dcmread(file).SeriesInstanceUID


def labels_in(orthanc, series, modality="SEG"):
    def find(level, **query):
        return requests.post(
            f"{orthanc.url}/tools/find", json={"Level": level, "Query": query, "Expand": True}
        ).json()

    study = requests.get(f"{orthanc.web}/series", {"SeriesInstanceUID": series}).json()[0]["0020000D"][
        "Value"
    ][0]
    found = find("Instance", StudyInstanceUID=study, Modality=modality)
    return [
        dcmread(io.BytesIO(requests.get(f"{orthanc.url}/instances/{each['ID']}/file").content))
        for each in found
    ]
