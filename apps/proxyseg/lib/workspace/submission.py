"""Deciding whether an uploaded label is sound, and belongs to its scan."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.naming import Naming
from proxyseg.lib.imaging.files.reader import is_raster, read_labels
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.volume import Volume


def client_naming(params: Mapping, numbering: Mapping[str, int]) -> Naming:
    """The client's own names for its values, or else the app's numbering."""
    if params.get("label_info"):
        return Naming.from_document({"label_info": params["label_info"]})
    return Naming(defaults=numbering)


def partly_contoured(params: Mapping) -> list[str]:
    """The structures that were contoured on some of their slices only."""
    names = params.get("partly_contoured") or []
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError(f"partly_contoured must be a list of structure names, not {names!r:.80}.")
    return names


def read_submission(file: Path, scan: Volume, naming: Naming, strict: bool = True) -> Labels:
    """The label on the scan's grid. Unless `strict` is off, every value must have a name."""
    labels = read_labels(file, None if is_raster(file) else scan, naming)
    if strict:
        require_names(labels)
    return on_own_scan(labels, scan)


def read_drawing(file: Path, scan: Volume, naming: Naming) -> Labels:
    return read_submission(file, scan, replace(naming, keeps_scribbles=True), strict=False)


def on_own_scan(labels: Labels, scan: Volume) -> Labels:
    # Slicer crops a .seg.nrrd to its segments.
    may_be_cropped = any(file.name.lower().endswith(".seg.nrrd") for file in labels.files)
    if not _belongs(labels.grid, scan.grid, may_be_cropped):
        raise InputError(
            f"The label belongs to another scan: it covers {_describe(labels.grid)}, and the scan "
            f"covers {_describe(scan.grid)}."
        )
    return labels.onto(scan.grid)


def require_names(labels: Labels) -> None:
    if labels.unnamed:
        raise InputError(
            f"The label holds values that have no name: {', '.join(map(str, labels.unnamed))}. "
            "List every segment in label_info, in the order of their values."
        )


def _belongs(label: Grid, scan: Grid, may_be_cropped: bool) -> bool:
    """Scans of different patients overlap in space, so overlap alone proves nothing."""
    low, high = edges = Grid(scan.shape, scan.affine).reach(Grid(label.shape, label.affine)) + 0.5
    # Another resolution rounds the field of view by up to a voxel of its own.
    steps = np.abs(np.linalg.solve(scan.affine, label.affine)[:3, :3]).max(1)[::-1]
    slack = np.where(np.abs(steps - 1) < 0.01, 0.1, np.maximum(steps, 1))
    if (np.abs(low) <= slack).all() and (np.abs(high - scan.shape) <= slack).all():
        return True
    on_voxel_edges = np.abs(edges - np.rint(edges)).max() < 0.1 and np.abs(steps - 1).max() < 1e-3
    return may_be_cropped and on_voxel_edges and low.min() > -1.5 and (high - scan.shape).max() < 1.5


def _describe(grid: Grid) -> str:
    return f"{grid.size_text} voxels of {grid.spacing_text} from {grid.affine[:3, 3].round(1).tolist()}"
