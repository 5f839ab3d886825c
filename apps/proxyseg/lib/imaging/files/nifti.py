"""NIfTI, through nibabel, with ISA-L's faster gzip."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.checks import check_size, check_span, rescale, truncated
from proxyseg.lib.imaging.files.naming import Raster, names_note, read_note
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels

DAMAGED: tuple = (EOFError, igzip.BadGzipFile, isal_zlib.error, HeaderDataError, ImageFileError)
FLIP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_PER_UNIT_CODE = {1: 1000, 3: 0.001}


def _open(path: Path, mode: str) -> Any:
    return igzip.open(path, mode, 1) if path.suffix.lower() == ".gz" else path.open(mode)


def read(path: Path) -> Raster:
    try:
        with _open(path, "rb") as stream:
            header = _read_header(stream)
            stored = header.get_data_dtype()
            shape = check_size(header.get_data_shape(), colour=stored.kind not in "iuf")
            grid = check_span(Grid(shape, _affine(header)))
            voxels = np.empty(shape, stored)
            stream.seek(max(header.get_data_offset(), header.single_vox_offset))
            # In one call, gzip would hold a second copy of the whole scan.
            if (
                sum(stream.readinto(plane.reshape(-1).view(np.uint8).data) for plane in voxels)
                < voxels.nbytes
            ):
                raise truncated()
            stream.read(1)  # gzip checks its sum only at the end
            slope, intercept = header.get_slope_inter()
    except DAMAGED as error:
        raise truncated() from error
    voxels = rescale(voxels.astype(stored.newbyteorder("="), copy=False), slope or 1, intercept or 0)
    notes = (read_note(extension.content) for extension in header.extensions)
    return Raster(voxels[None], grid, *next(filter(any, notes), ((), "")))


def _read_header(stream: Any) -> nibabel.Nifti1Header:
    opening = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    stream.seek(0)
    for version in (nibabel.Nifti2Header, nibabel.Nifti1Header):
        if version.may_contain_header(opening):
            return version.from_fileobj(stream)
    raise truncated()


def _affine(header: nibabel.Nifti1Header) -> np.ndarray:
    if not (header["sform_code"] or header["qform_code"]):
        raise InputError(
            "The header has no orientation (neither a qform nor an sform), so left and right are "
            "unknown. Convert the scan from DICOM again."
        )
    scale = MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1)
    return np.diag([scale, scale, scale, 1]) @ FLIP_RAS_LPS @ header.get_best_affine()


def write_array(voxels: np.ndarray, grid: Grid, path: Path, note: str = "") -> None:
    affine = FLIP_RAS_LPS @ grid.affine
    image = nibabel.Nifti1Image(voxels.T, affine)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    if note:
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", note.encode()))
    with _open(path, "wb") as stream:
        image.to_stream(stream)


def write(labels: Labels, path: Path) -> None:
    write_array(labels.flatten(), labels.grid, path, names_note(labels))
