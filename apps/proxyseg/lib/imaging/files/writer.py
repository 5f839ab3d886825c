"""The one way out for labels."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.output import check_destination, replacing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Format:
    """`module` is imported on first use, since most formats need a slow import."""

    extensions: tuple[str, ...]
    module: str
    function: str = "write"
    flattens: bool = False
    may_be_empty: bool = True
    dicom: bool = False


FORMATS = {
    "nifti": Format((".nii.gz", ".nii"), "nifti", flattens=True),
    "seg.nrrd": Format((".seg.nrrd",), "nrrd", "write_segmentation"),
    "nrrd": Format((".nrrd",), "nrrd", flattens=True),
    "mha": Format((".mha",), "itk", "write_metaimage", flattens=True),
    "rtstruct": Format((".rtstruct.dcm", ".rtss.dcm"), "rtstruct", may_be_empty=False, dicom=True),
    "seg": Format((".seg.dcm", ".dcm"), "dicom_seg", may_be_empty=False, dicom=True),
    "stl": Format((".stl",), "mesh", "write_stl", may_be_empty=False),
    "obj": Format((".obj",), "mesh", "write_obj", may_be_empty=False),
}


def choose_format(path: Path, name: str | None = None) -> Format:
    by_extension = next((f for f in FORMATS.values() if path.name.lower().endswith(f.extensions)), None)
    chosen = FORMATS.get(name.lower()) if name else by_extension
    if chosen is None:
        known = ", ".join(f"{key} ({each.extensions[0]})" for key, each in FORMATS.items())
        raise InputError(f"Cannot tell how to write {name or path.name}. The formats are {known}.")
    if by_extension and chosen.extensions[-1].split(".")[-1] != by_extension.extensions[-1].split(".")[-1]:
        raise InputError(f"{path.name} is no name for a {name} file. End it with {chosen.extensions[0]}.")
    return chosen


def check_output(path: Path, name: str | None, scan: Volume | None, inputs: Iterable[Path] = ()) -> Format:
    """Refuse, before any work is done, an output that could not or must not be written."""
    chosen = choose_format(path, name)
    check_destination(path, (*inputs, *(scan.files if scan else ())))
    if chosen.dicom:
        from proxyseg.lib.imaging.files.dicom_common import source_headers

        source_headers(scan)
    return chosen


def write_labels(labels: Labels, path: Path, scan: Volume | None = None, name: str | None = None) -> None:
    """Write in the format that is named, or else the one of the path's extension."""
    chosen = check_output(path, name, scan, labels.files)
    labels = labels.onto(scan.grid) if scan else labels
    if not (labels.present or chosen.may_be_empty):
        raise InputError(f"There is no structure to write, and {path.name} cannot be empty.")
    if chosen.flattens and len(labels.layers()) > 1:
        logger.warning(
            "%s holds one structure a voxel, so the smaller one wins where they overlap. "
            ".seg.nrrd, SEG and RTSTRUCT keep each whole.",
            path.name,
        )
    write = getattr(import_module(f"{__package__}.{chosen.module}"), chosen.function)
    with replacing(path) as draft:
        write(labels, draft, *([scan] if chosen.dicom else []))
