"""Resampling between parallel grids, as matrix products, an axis at a time."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Region, bounding_box, box_shape, starts, widened

# Slabs this small stay in the CPU's cache between conversion and multiplication.
SLAB_VOXELS = 1 << 20
BAND = 24
# From this many source slices to each of the target's, they count as thin.
THIN_SLICES = 2.5


def resample(
    array: np.ndarray | Tensor,
    source: Lattice,
    target: Lattice,
    window: tuple[float, float] | None = None,
) -> Tensor:
    """Interpolate linearly, averaging when shrinking. Beyond the source the result is zero.

    With a `window`, voxels are first clipped to it and scaled to run from 0 to 1.
    """
    box = source.box_of(target, np.maximum(source.spacing, target.spacing))
    array, source = np.asarray(array)[box], source[box]
    if not array.size or not all(target.shape):
        return torch.zeros(target.shape)
    across, down, along = (_weights(source, target, axis) for axis in range(3))
    rows, columns = _bands(down), _bands(along / (window[1] - window[0]) if window else along)

    def slabs(first: int, stop: int) -> Iterator[tuple[slice, Tensor]]:
        for part in _parts(first, stop, SLAB_VOXELS // array[0].size):
            values = torch.from_numpy(np.array(array[part], np.float32, order="C"))
            yield part, values.clamp_(*window).sub_(window[0]) if window else values

    def in_plane(values: Tensor) -> Tensor:
        lower = torch.cat([band @ values[:, reached] for reached, band in rows], 1).flatten(0, 1)
        narrower = torch.cat([lower[:, reached] @ band.T for reached, band in columns], 1)
        return narrower.view(-1, *target.shape[1:])

    if len(array) < THIN_SLICES * len(across):
        planes = torch.empty(len(array), *target.shape[1:])
        for part, values in slabs(0, len(array)):
            planes[part] = in_plane(values)
        return _blended(across, planes)
    # Thin slices are averaged first, which leaves few to resample in plane.
    planes = torch.empty(target.shape)
    for part in _parts(0, len(across), 2 * SLAB_VOXELS // array[0].size):
        reached, thick = _reach(across[part]), torch.zeros(len(across[part]), array[0].size)
        for thin, values in slabs(reached.start, reached.stop):
            near = _reach(across[part, thin].T)
            thick[near].addmm_(across[part][near, thin], values.flatten(1))
        planes[part] = in_plane(thick.view(-1, *array.shape[1:]))
    return planes


def _blended(weights: Tensor, planes: Tensor) -> Tensor:
    result = torch.empty(len(weights), *planes.shape[1:])
    for part, (reached, band) in zip(result.split(BAND), _bands(weights), strict=True):
        torch.mm(band, planes[reached].flatten(1), out=part.flatten(1))
    return result


def _parts(first: int, stop: int, length: int) -> Iterator[slice]:
    length = max(1, length)
    return (slice(at, min(stop, at + length)) for at in range(first, stop, length))


def _bands(weights: Tensor) -> list[tuple[slice, Tensor]]:
    """Most weights are zero, so each run of outputs is multiplied with only the inputs that reach it."""
    return [(reached := _reach(band), band[:, reached].contiguous()) for band in weights.split(BAND)]


def _reach(weights: Tensor) -> slice:
    return (bounding_box(weights.numpy().any(0)) or (slice(0, 0),))[0]


def _weights(source: Lattice, target: Lattice, axis: int) -> Tensor:
    step, count = source.spacing[axis], source.shape[axis]
    offset = target.origin[axis] - source.origin[axis]
    positions = (offset + np.arange(target.shape[axis]) * target.spacing[axis]) / step
    # A tent narrower than the target's voxel keeps edges, yet still averages noise away.
    width = max(1.0, 0.75 * target.spacing[axis] / step)
    nearest = np.clip(positions, 0, count - 1)
    weights = np.clip(1 - np.abs(nearest[:, None] - np.arange(count)) / width, 0, None)
    inside = np.abs(positions - nearest) <= max(0.5, 0.5 * target.spacing[axis] / step - 1e-6)
    return torch.from_numpy(weights / weights.sum(1, keepdims=True) * inside[:, None]).float()


def resample_labels(labels: np.ndarray, source: Lattice, target: Lattice) -> np.ndarray:
    """Nearest neighbour; beyond the source the edge repeats."""
    for axis, count in enumerate(target.shape):
        mm = target.origin[axis] - source.origin[axis] + np.arange(count) * target.spacing[axis]
        labels = labels.take(np.rint(mm / source.spacing[axis]).astype(int), axis, mode="clip")
    return labels


def positive_region(scores: np.ndarray | Tensor, source: Lattice, target: Lattice) -> Region:
    """Where the scores, interpolated onto the target, are above zero."""
    found = bounding_box(np.asarray(scores) > 0)
    if found is None:
        return EMPTY
    box = target.box_of(source[widened(found, 1, source.shape)])
    mask = np.empty(box_shape(box), bool)
    for part in _parts(0, len(mask), 8 * SLAB_VOXELS // max(1, math.prod(mask.shape[1:]))):
        slab = (slice(box[0].start + part.start, box[0].start + part.stop), *box[1:])
        np.greater(resample(scores, source, target[slab]).numpy(), 0, out=mask[part])
    return Region.of(mask, starts(box))
