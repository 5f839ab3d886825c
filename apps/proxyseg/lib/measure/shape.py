"""Shape features, as the IBSI defines them (Zwanenburg et al., Radiology 295, 2020)."""

from functools import cache
from itertools import combinations

import numpy as np
from skimage.measure import marching_cubes

from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.region import Region


def shape_features(region: Region, grid: Grid) -> dict[str, float | None]:
    area, volume = _mesh_area_and_volume(region, grid)
    least, minor, major = _principal_variances(region, grid)
    return {
        "volume_ml": grid.volume_ml(region),
        "sphericity": float((36 * np.pi * volume**2) ** (1 / 3) / area),
        "elongation": float(np.sqrt(minor / major)) if region.size > 1 else None,
        "flatness": float(np.sqrt(least / major)) if region.size > 1 else None,
    }


def _slice_heights(region: Region, grid: Grid, margin: int = 0) -> np.ndarray:
    """Each slice's position, in mean steps."""
    k = np.arange(region.box[0].start - margin, region.box[0].stop + margin)
    world = grid.to_world(np.outer(k, (1, 0, 0)))
    return (world - world[0]) @ grid.steps[2] / (grid.steps[2] @ grid.steps[2])


@cache
def _cube_triangles() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Marching cubes for all 256 cubes: each triangle's cube, area vector and mean i."""
    cubes, triangles = [], []
    for code in range(1, 255):
        corners = (code >> np.arange(8) & 1).reshape(2, 2, 2)
        vertices, faces, _, _ = marching_cubes(corners, 0.5, method="lorensen")
        cubes += [code] * len(faces)
        triangles.append(vertices[faces])
    a, b, c = np.concatenate(triangles).astype(float).transpose(1, 0, 2)
    return np.array(cubes), np.cross(b - a, c - a) / 2, (a + b + c)[:, 2] / 3


def _mesh_area_and_volume(region: Region, grid: Grid) -> tuple[float, float]:
    """Counting the kinds of cube gives the marching-cubes figures without building the mesh."""
    codes = np.pad(region.mask, 1).view(np.uint8)
    codes = codes[..., :-1] + codes[..., 1:] * np.uint8(2)
    codes = codes[:, :-1] + codes[:, 1:] * np.uint8(4)
    codes = codes[:-1] + codes[1:] * np.uint8(16)
    on_surface = np.flatnonzero(codes + np.uint8(1) > 1)
    layer, _, i = np.unravel_index(on_surface, codes.shape)
    kinds, size = layer * 256 + codes.ravel()[on_surface], len(codes) * 256
    cubes, area_vectors, mean_i = _cube_triangles()
    counts, i_sums = (np.bincount(kinds, each, size).reshape(-1, 256)[:, cubes] for each in (None, i))

    thickness = np.diff(_slice_heights(region, grid, 1))[:, None]
    stretched = area_vectors * np.stack([np.ones_like(thickness), thickness, thickness], -1)
    to_world = grid.steps[::-1]
    voxel = abs(np.linalg.det(to_world))
    area = (np.linalg.norm(stretched @ np.linalg.inv(to_world).T, axis=-1) * counts).sum() * voxel
    # The divergence theorem, along i.
    volume = ((counts * mean_i + i_sums) * stretched[..., 2]).sum() * voxel
    return float(area), abs(float(volume))


def _principal_variances(region: Region, grid: Grid) -> np.ndarray:
    """Eigenvalues of the voxels' covariance in patient space, rising, from three projections."""
    axes = [_slice_heights(region, grid), *map(np.arange, region.mask.shape[1:])]
    covariance = np.zeros((3, 3))
    for first, second in combinations(range(3), 2):
        share = region.mask.sum(3 - first - second, dtype=np.int32) / region.size
        u, v = axes[first] - share.sum(1) @ axes[first], axes[second] - share.sum(0) @ axes[second]
        covariance[first, first], covariance[second, second] = share.sum(1) @ u**2, share.sum(0) @ v**2
        covariance[first, second] = covariance[second, first] = u @ share @ v
    to_world = grid.steps[::-1]
    return np.linalg.eigvalsh(to_world.T @ covariance @ to_world).clip(0)
