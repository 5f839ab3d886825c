"""Masks stored as the box around them, so that work on an organ costs what the organ does."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

Box = tuple[slice, ...]
Index = tuple[int, ...]


def bounding_box(mask: np.ndarray) -> Box | None:
    """The box around a mask's nonzero voxels, or None if it has none."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        hits = np.flatnonzero(mask[tuple(box)].any(others))
        if not len(hits):
            return None
        box.append(slice(int(hits[0]), int(hits[-1]) + 1))
    return tuple(box)


def starts(box: Box) -> Index:
    return tuple(side.start for side in box)


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def shifted(box: Box, offset: Sequence[int] | np.ndarray) -> Box:
    return tuple(slice(s.start + int(by), s.stop + int(by)) for s, by in zip(box, offset, strict=True))


def widened(box: Box, margin: int | np.ndarray, shape: Sequence[int]) -> Box:
    """The box with a margin, kept within an array of that shape."""
    low = np.clip(np.subtract(starts(box), margin), 0, shape)
    high = np.clip(np.add([side.stop for side in box], margin), low, shape)
    return tuple(map(slice, low.tolist(), high.tolist()))


def around(voxel: Index, margin: int | np.ndarray, shape: Sequence[int]) -> Box:
    return widened(tuple(slice(at, at + 1) for at in voxel), margin, shape)


def enclosing(*boxes: Box) -> Box:
    sides = zip(*boxes, strict=True)
    return tuple(slice(min(s.start for s in side), max(s.stop for s in side)) for side in sides)


@dataclass(frozen=True, eq=False)
class Region:
    """A boolean `mask` whose first voxel sits at `start` in a larger array. Never changed."""

    start: Index
    mask: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, start: Index = (0, 0, 0)) -> "Region":
        box = bounding_box(mask)
        if box is None:
            return EMPTY
        return cls(starts(shifted(box, start)), np.array(mask[box], bool, order="C"))

    @classmethod
    def union(cls, regions: Iterable["Region"]) -> "Region":
        parts = [region for region in regions if region]
        if len(parts) < 2:
            return parts[0] if parts else EMPTY
        box = enclosing(*(part.box for part in parts))
        mask = np.zeros(box_shape(box), bool)
        for part in parts:
            mask[shifted(part.box, np.negative(starts(box)))] |= part.mask
        return cls(starts(box), mask)

    @classmethod
    def from_bytes(cls, packed: bytes) -> "Region":
        raw = zlib.decompress(packed)
        start, shape = np.frombuffer(raw, "<i4", 6).reshape(2, 3)
        bits = np.unpackbits(np.frombuffer(raw, np.uint8, offset=24), count=int(shape.prod(dtype=np.int64)))
        return cls(tuple(start.tolist()), bits.view(bool).reshape(shape))

    def to_bytes(self) -> bytes:
        """The start and the shape as six little-endian 32-bit numbers, and then the bits, all deflated."""
        return zlib.compress(
            np.array([self.start, self.mask.shape], "<i4").tobytes() + np.packbits(self.mask).tobytes(), 1
        )

    @property
    def box(self) -> Box:
        return shifted(tuple(slice(0, count) for count in self.mask.shape), self.start)

    @cached_property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))

    def __bool__(self) -> bool:
        return self.mask.size > 0

    def __contains__(self, index: Index) -> bool:
        return bool(self.within(tuple(slice(at, at + 1) for at in index)).any())

    def __or__(self, other: "Region") -> "Region":
        return Region.union([self, other])

    def __and__(self, other: "Region") -> "Region":
        return Region.of(self.mask & other.within(self.box), self.start)

    def __sub__(self, other: "Region") -> "Region":
        return Region.of(self.mask & ~other.within(self.box), self.start)

    def within(self, box: Box) -> np.ndarray:
        """The mask over any box of the larger array."""
        result = np.zeros(box_shape(box), bool)
        there = widened(shifted(self.box, np.negative(starts(box))), 0, result.shape)
        if result[there].size:
            result[there] = self.mask[shifted(there, np.subtract(starts(box), self.start))]
        return result

    def slices_beyond(self) -> tuple[slice, slice]:
        """Those below it, and those above."""
        return slice(self.box[0].start), slice(self.box[0].stop, None)

    def deepest(self, spacing: np.ndarray) -> Index:
        """The voxel that is furthest from the outline, to within about 3 mm."""
        steps = np.where(np.array(self.mask.shape) > 40, np.maximum(1, 3 // spacing), 1).astype(int)
        sample = self.mask[tuple(slice(None, None, step) for step in steps)]
        if not sample.any():
            sample, steps = self.mask, steps * 0 + 1
        depth = ndimage.distance_transform_edt(np.pad(sample, 1), spacing * steps)[1:-1, 1:-1, 1:-1]
        return tuple((steps * np.array(np.unravel_index(depth.argmax(), depth.shape)) + self.start).tolist())

    def dense(self, shape: Sequence[int]) -> np.ndarray:
        return self.within(tuple(slice(0, count) for count in shape))

    def transposed(self, axes: Sequence[int]) -> "Region":
        return Region(tuple(self.start[axis] for axis in axes), self.mask.transpose(axes))

    def flipped(self, axes: Sequence[int], shape: Sequence[int]) -> "Region":
        start = tuple(
            shape[axis] - side.stop if axis in axes else side.start for axis, side in enumerate(self.box)
        )
        return Region(start, np.ascontiguousarray(np.flip(self.mask, axes))) if self else self

    def picking(self, slices: np.ndarray) -> "Region":
        """The region in a stack made of those slices, which must ascend."""
        first, last = np.searchsorted(slices, (self.box[0].start, self.box[0].stop))
        mask = self.mask[slices[first:last] - self.start[0]]
        return Region.of(mask, (int(first), *self.start[1:]))


EMPTY = Region((0, 0, 0), np.zeros((0, 0, 0), bool))
