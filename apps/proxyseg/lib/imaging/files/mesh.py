"""Closed surfaces in patient coordinates (LPS millimetres)."""

from pathlib import Path

import numpy as np
from skimage.measure import marching_cubes

from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.region import Region

# Slicer reads the coordinate system from this phrase.
BANNER = "ProxySeg SPACE=LPS"


def surface(region: Region, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Vertices, and triangles that wind anticlockwise when seen from outside."""
    vertices, faces, _, _ = marching_cubes(np.pad(region.mask, 1), 0.5, method="lorensen")
    mirrored = np.linalg.det(grid.steps) < 0
    return grid.to_world(vertices + region.start - 1.0), faces[:, ::-1] if mirrored else faces


def write_stl(labels: Labels, path: Path) -> None:
    surfaces = [surface(region, labels.grid) for region in labels.present.values()]
    corners = np.concatenate([vertices[faces] for vertices, faces in surfaces])
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    records = np.zeros(len(corners), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
    records["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    records["corners"] = corners
    path.write_bytes(BANNER.encode().ljust(80) + len(records).to_bytes(4, "little") + records.tobytes())


def write_obj(labels: Labels, path: Path) -> None:
    with path.open("w", encoding="utf-8") as stream:
        stream.write(f"# {BANNER}\n")
        written = 0
        for name, region in labels.present.items():
            vertices, faces = surface(region, labels.grid)
            stream.write(f"o {name.replace(' ', '_')}\n")
            stream.write("v %.3f %.3f %.3f\n" * len(vertices) % tuple(vertices.ravel().tolist()))
            stream.write("f %d %d %d\n" * len(faces) % tuple((faces + written + 1).ravel().tolist()))
            written += len(vertices)
