"""How well two masks of one structure agree. Surface distances follow MONAI's definitions."""

import math

import numpy as np
from scipy.spatial import KDTree

from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.region import Region, enclosing, starts

METRICS = (
    "dice", "jaccard", "sensitivity", "specificity", "precision", "hd95_mm",
    "mean_surface_distance_mm", "surface_dice",
)  # fmt: skip
TOLERANCE_MM = 2.0


def dice(predicted: Region, truth: Region) -> float | None:
    return _ratio(2 * (predicted & truth).size, predicted.size + truth.size)


def overlap_metrics(
    predicted: Region, truth: Region, grid: Grid, tolerance_mm: float = TOLERANCE_MM
) -> dict[str, float | None]:
    """A metric that an empty mask leaves undefined is None."""
    shared = (predicted & truth).size
    either, voxels = predicted.size + truth.size - shared, math.prod(grid.shape)
    return {
        "dice": _ratio(2 * shared, either + shared),
        "jaccard": _ratio(shared, either),
        "sensitivity": _ratio(shared, truth.size),
        "specificity": _ratio(voxels - either, voxels - truth.size),
        "precision": _ratio(shared, predicted.size),
        **surface_metrics(predicted, truth, grid, tolerance_mm),
    }


def surface_metrics(
    predicted: Region, truth: Region, grid: Grid, tolerance_mm: float
) -> dict[str, float | None]:
    if not (predicted and truth):
        return {
            "hd95_mm": None,
            "mean_surface_distance_mm": None,
            "surface_dice": 0.0 if predicted or truth else None,
        }
    box = enclosing(predicted.box, truth.box)
    edges = [_edge(region.within(box)) for region in (predicted, truth)]
    voxels = [np.flatnonzero(edge) for edge in edges]
    points = [
        grid.to_world(np.transpose(np.unravel_index(each, edges[0].shape)) + starts(box)) for each in voxels
    ]
    distances = []
    for ours, theirs in ((0, 1), (1, 0)):
        apart = ~edges[theirs].ravel()[voxels[ours]]
        tree = KDTree(points[theirs], 32, compact_nodes=False, balanced_tree=False)
        distances.append(np.zeros(len(apart)))
        distances[-1][apart] = tree.query(points[ours][apart], workers=-1)[0]
    both = np.concatenate(distances)
    return {
        "hd95_mm": float(max(np.percentile(each, 95) for each in distances)),
        "mean_surface_distance_mm": float(both.mean()),
        "surface_dice": float(np.mean(both <= tolerance_mm + 1e-4)),
    }


def _edge(mask: np.ndarray) -> np.ndarray:
    """Voxels with a face on the outside."""
    padded, interior = np.pad(mask, 1), mask.copy()
    for axis in range(3):
        for side in (slice(None, -2), slice(2, None)):
            interior &= padded[tuple(side if each == axis else slice(1, -1) for each in range(3))]
    return mask ^ interior


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
