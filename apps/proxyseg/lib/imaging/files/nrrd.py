"""Writing NRRD. Every click's reply is one, and ITK's writer takes several times as long."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from isal import igzip

from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import colour_of

MADE_BY_KEY = "ProxySeg_MadeBy"
TYPE_NAMES = {"uint8": "unsigned char", "float32": "float", "float64": "double"}


def write(labels: Labels, path: Path) -> None:
    """One labelmap, with the structures' names."""
    write_array(labels.flatten(), labels.grid, path, _segment_fields(labels, [labels.values]))


def write_segmentation(labels: Labels, path: Path, values: Mapping[str, int] | None = None) -> None:
    """Slicer's `.seg.nrrd`, which keeps overlapping structures whole in layers."""
    values = labels.values if values is None else values
    layers = [{name: values[name] for name in layer} for layer in labels.layers()]
    maps = [labels.flatten(layer) for layer in layers]
    voxels = np.stack(maps, -1) if len(maps) > 1 else maps[0]
    write_array(voxels, labels.grid, path, _segment_fields(labels, layers))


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


def write_array(
    voxels: np.ndarray, grid: Grid, path: Path, fields: Mapping[str, object] | None = None
) -> None:
    layered = voxels.ndim == 4
    header = [
        "NRRD0004",
        f"type: {TYPE_NAMES.get(voxels.dtype.name, voxels.dtype.name)}",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape[::-1]))}",
        f"space directions: {'none ' * layered}{' '.join(map(_vector, grid.steps))}",
        f"kinds: {'list ' * layered}domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {_vector(grid.affine[:3, 3])}",
        *(f"{key}:={value}" for key, value in (fields or {}).items()),
    ]
    data = np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    path.write_bytes("\n".join([*header, "", ""]).encode() + igzip.compress(data.data, 1, mtime=0))
