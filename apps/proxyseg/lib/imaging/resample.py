"""Resampling between parallel grids, as one matrix product an axis."""

import math

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Region, bounding_box, box_shape, starts, widened

# Slabs this small stay in the CPU's cache between conversion and multiplication.
SLAB_VOXELS = 1 << 20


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

    def in_plane(slab: np.ndarray) -> Tensor:
        values = torch.from_numpy(np.array(slab, np.float32, order="C"))
        if window:
            values.clamp_(*window).sub_(window[0]).div_(window[1] - window[0])
        return down @ (values @ along.T)

    slices = max(1, SLAB_VOXELS // array[0].size)
    planes = torch.empty(len(array), *target.shape[1:])
    for first in range(0, len(array), slices):
        planes[first : first + slices] = in_plane(array[first : first + slices])
    return (across @ planes.flatten(1)).view(target.shape)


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
    slices = max(1, 8 * SLAB_VOXELS // max(1, math.prod(box_shape(box)[1:])))
    mask = np.empty(box_shape(box), bool)
    for first in range(0, len(mask), slices):
        part = mask[first : first + slices]
        slab = (slice(box[0].start + first, box[0].start + first + len(part)), *box[1:])
        np.greater(resample(scores, source, target[slab]).numpy(), 0, out=part)
    return Region.of(mask, starts(box))
