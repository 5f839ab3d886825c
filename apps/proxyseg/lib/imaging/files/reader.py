"""The one way in for scans and labels."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files import checks, nifti
from proxyseg.lib.imaging.files.naming import SCRIBBLES, Naming, Raster, Segment, is_structure, sidecar_naming
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels, split_labelmap
from proxyseg.lib.imaging.organs import DEFAULT_VALUES, find_name, standard_name
from proxyseg.lib.imaging.region import EMPTY
from proxyseg.lib.imaging.volume import Volume

# SimpleITK and the DICOM libraries load only when a file needs them: each costs a command's start.

logger = logging.getLogger(__name__)

NIFTI_EXTENSIONS = (".nii", ".nii.gz")
DETACHED_EXTENSIONS = (".nhdr", ".mhd")
RASTER_EXTENSIONS = (*NIFTI_EXTENSIONS, ".nrrd", ".mha", *DETACHED_EXTENSIONS)


def is_raster(path: Path) -> bool:
    return path.name.lower().endswith(RASTER_EXTENSIONS) and not path.is_dir()


def read_scan(path: Path, series: str | None = None) -> Volume:
    """A NIfTI, NRRD or MetaImage file, or a DICOM folder or any file of its series."""
    with _reading(path):
        if is_raster(path):
            raster = _read_raster(path)
            if len(raster.layers) > 1:
                raise checks.colour_image()
            voxels = raster.layers[0]
            checks.fill_missing(voxels)
            scan = Volume(voxels, raster.grid, files=(path,))
        else:
            from proxyseg.lib.imaging.files import dicom_series

            scan = dicom_series.read(path, series)
        if min(scan.grid.shape) == 1:
            raise checks.flat_image()
        return scan


def read_labels(path: Path, scan: Volume | None = None, naming: Naming | None = None) -> Labels:
    """Labels in any format, on the scan's grid if one is given.

    Names come from the file, else from `naming`, else from a sidecar, else from our defaults.
    """
    naming = naming or Naming()
    with _reading(path):
        if is_raster(path):
            raster = _read_raster(path)
            named = naming if raster.segments or naming.segments else sidecar_naming(path)
            labels = _name_values(
                raster, replace(named, defaults=naming.defaults, keeps_scribbles=naming.keeps_scribbles)
            )
        elif path.suffix.lower() == ".bin" and scan:
            labels = _name_values(_read_bytes(path, scan.grid), naming)
        else:
            labels = _read_dicom_labels(path, scan)
        labels = replace(labels.renamed(naming.renames), files=(path,))
        return labels.onto(scan.grid) if scan else labels


def announce_guess(labels: Labels) -> None:
    if labels.guessed and labels.regions:
        mapping = ",".join(f"{DEFAULT_VALUES.get(n) or n.removeprefix('label_')}={n}" for n in labels.regions)
        source = labels.files[0].name if labels.files else "The labelmap"
        logger.warning("%s names no organs. Assuming %s; --labels gives other names.", source, mapping)


def _name_values(raster: Raster, naming: Naming) -> Labels:
    """A value that nothing names is kept, as `label_N`."""
    found = {
        (layer, value): region
        for layer, labelmap in enumerate(raster.layers)
        for value, region in split_labelmap(labelmap).items()
    }
    segments = raster.segments or naming.segments
    values = {value for _, value in found}
    covering = (each for each in (segments, naming.otherwise) if values <= {s.value for s in each})
    segments = raster.segments or next(covering, segments)
    defaults = (Segment(name, value) for name, value in naming.defaults.items() if value in values)
    named: dict[tuple[int, int], list[Segment]] = defaultdict(list)
    for segment in segments or defaults:
        named[segment.layer, segment.value].append(segment)
    unnamed = sorted(found.keys() - named.keys())
    for layer, value in unnamed:
        named[layer, value].append(Segment(f"label_{value}", value, layer))
    parts = (
        (segment.name, found.get(place, EMPTY), segment.algorithm)
        for place, segments in named.items()
        for segment in segments
        if is_structure(segment.name) or (naming.keeps_scribbles and find_name(segment.name, SCRIBBLES))
    )
    labels = Labels.gather(raster.grid, parts)
    file_values = {standard_name(each.name): value for (_, value), row in named.items() for each in row}
    return replace(
        labels,
        file_values=file_values,
        guessed=not segments,
        made_by=raster.made_by,
        unnamed=tuple(value for _, value in unnamed),
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Put the file's name, but not its folder, before whatever is wrong with it."""
    if not path.exists():
        raise InputError(f"{path}: There is no such file or folder.")
    try:
        yield
    except InputError as error:
        named = str(error).startswith(f"{path.name}: ")
        raise error if named else InputError(f"{path.name or path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path.name}: {error.strerror or checks.truncated()}") from error
    except checks.DAMAGE as error:
        raise InputError(f"{path.name}: {checks.truncated()} ({error})") from error


def _read_raster(path: Path) -> Raster:
    if path.name.lower().endswith(NIFTI_EXTENSIONS):
        return nifti.read(path)
    from proxyseg.lib.imaging.files import itk

    return itk.read(path)


def _read_bytes(path: Path, grid: Grid) -> Raster:
    """OHIF's upload: one byte a voxel, i fastest, with no header."""
    if path.stat().st_size != np.prod(grid.shape):
        raise InputError(f"It has {path.stat().st_size:,} bytes, but the scan has {grid.size_text} voxels.")
    return Raster(np.fromfile(path, np.uint8).reshape(1, *grid.shape), grid)


def _read_dicom_labels(path: Path, scan: Volume | None) -> Labels:
    from proxyseg.lib.imaging.files.dicom_series import read_header

    header = None if path.is_dir() else read_header(path)
    if header is not None and header.get("Modality") == "SEG":
        from proxyseg.lib.imaging.files import dicom_seg

        return dicom_seg.read(header, scan)
    if header is not None and header.get("Modality") == "RTSTRUCT":
        from proxyseg.lib.imaging.files import rtstruct

        return rtstruct.read(header, scan)
    raise InputError("Labels must be one NIfTI, NRRD, MetaImage, DICOM SEG or RTSTRUCT file.")
