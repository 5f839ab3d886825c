"""Writing NRRD. Every click's reply is one, and ITK's writer takes several times as long."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from isal import igzip

from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels, paint
from proxyseg.lib.imaging.organs import colour_of

SLAB_VOXELS = 1 << 22
MADE_BY_KEY = "ProxySeg_MadeBy"
TYPE_NAMES = {"uint8": "unsigned char", "float32": "float", "float64": "double"}


def write(labels: Labels, path: Path) -> None:
    """One labelmap, with the structures' names."""
    _write(_slabs(labels, [labels.values]), labels.grid, path, _segment_fields(labels, [labels.values]))


def write_labelmap(labels: Labels, values: Mapping[str, int], path: Path) -> None:
    _write(_slabs(labels, [values]), labels.grid, path, {})


def write_segmentation(labels: Labels, path: Path, values: Mapping[str, int] | None = None) -> None:
    """Slicer's `.seg.nrrd`, which keeps overlapping structures whole in layers."""
    values = labels.values if values is None else values
    layers = [{name: values[name] for name in layer} for layer in labels.layers()]
    _write(_slabs(labels, layers), labels.grid, path, _segment_fields(labels, layers))


def _slabs(labels: Labels, layers: Sequence[Mapping[str, int]]) -> Iterator[np.ndarray]:
    """A few slices at a time, so that the labelmap is compressed while it is in the CPU's cache."""
    depth, *plane = labels.grid.shape
    step = max(1, SLAB_VOXELS // math.prod(plane))
    for first in range(0, depth, step):
        maps = [paint(labels.regions, layer, (min(step, depth - first), *plane), first) for layer in layers]
        yield np.stack(maps, -1) if len(maps) > 1 else maps[0]


def _segment_fields(labels: Labels, layers: Sequence[Mapping[str, int]]) -> dict[str, object]:
    fields: dict[str, object] = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        MADE_BY_KEY: " ".join(labels.made_by.split()),
    }
    places = {name: (layer, value) for layer, row in enumerate(layers) for name, value in row.items()}
    for number, name in enumerate(name for name in labels.regions if name in places):
        box = labels.regions[name].box
        segment = {
            "ID": f"Segment_{number + 1}",
            "Name": name.replace("\\", "\\\\"),
            "Color": " ".join(f"{part / 255:.4f}" for part in colour_of(name)),
            "Layer": places[name][0],
            "LabelValue": places[name][1],
            "Extent": " ".join(f"{side.start} {side.stop - 1}" for side in box[::-1]),
            "Tags": f"ProxySeg.AlgorithmType:{labels.algorithm(name).value}|",
        }
        fields |= {f"Segment{number}_{key}": value for key, value in segment.items()}
    return fields


def _vector(values: Iterable[float]) -> str:
    return f"({','.join(repr(float(value)) for value in values)})"


def write_array(voxels: np.ndarray, grid: Grid, path: Path) -> None:
    _write(iter([voxels]), grid, path, {})


def _write(slabs: Iterator[np.ndarray], grid: Grid, path: Path, fields: Mapping[str, object]) -> None:
    first = next(slabs)
    layered = first.ndim == 4
    header = [
        "NRRD0004",
        f"type: {TYPE_NAMES.get(first.dtype.name, first.dtype.name)}",
        f"dimension: {first.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, (*first.shape[:0:-1], grid.shape[0])))}",
        f"space directions: {'none ' * layered}{' '.join(map(_vector, grid.steps))}",
        f"kinds: {'list ' * layered}domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {_vector(grid.affine[:3, 3])}",
        *(f"{key}:={value}" for key, value in fields.items()),
    ]
    with path.open("wb") as file:
        file.write("\n".join([*header, "", ""]).encode())
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
            for slab in chain([first], slabs):
                stream.write(
                    np.ascontiguousarray(slab, slab.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
                )
