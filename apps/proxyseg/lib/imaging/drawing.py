"""A structure that is drawn on some slices only."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from proxyseg.lib.imaging.region import EMPTY, Region

PLANES = ("axial", "coronal", "sagittal")
ROUNDING_SLICES = 3


def axis_first(axis: int) -> tuple[int, ...]:
    """The order of axes that swaps this one with the first, and also swaps them back."""
    return [(0, 1, 2), (1, 0, 2), (2, 1, 0)][axis]


@dataclass(frozen=True, eq=False)
class Drawing:
    """`region` is canonical but for its `axis`, which is swapped to come first.

    On the drawn `slices` it is the whole truth, even where it is empty. Whatever it holds
    elsewhere is a stroke in another plane.
    """

    axis: int
    region: Region
    slices: np.ndarray

    @classmethod
    def find(cls, canonical: Region) -> "Drawing":
        """The drawn plane is the one in which the most outline ends abruptly at an undrawn slice."""
        return max((cls.along(axis, canonical) for axis in range(3)), key=cls._exposed_voxels)

    @classmethod
    def along(cls, axis: int, canonical: Region) -> "Drawing":
        region = canonical.transposed(axis_first(axis))
        mask = region.mask
        occupied = mask.any((1, 2))
        # A slice drawn in another plane crosses these as a line that goes on into their neighbours.
        rows = mask[:, 1:] & mask[:, :-1]
        has_area = (rows[:, :, 1:] & rows[:, :, :-1]).any((1, 2))
        beside_blank = np.convolve(np.pad(~occupied, 1, constant_values=True), (1, 0, 1), "valid")
        drawn = has_area | occupied & (beside_blank > 1)
        # Between two pieces that round off, as a finished pair of kidneys does, nothing is missing.
        areas = np.pad([np.count_nonzero(plane) for plane in mask], ROUNDING_SLICES)
        for low, high in pairwise(np.flatnonzero(drawn)):
            inwards = np.arange(ROUNDING_SLICES + 1)
            ends = (areas[ROUNDING_SLICES + at] for at in (low - inwards, high + inwards))
            drawn[low:high] |= all(end.all() and 2 * end[0] < end[-1] for end in ends)
        return cls(axis, region, np.flatnonzero(drawn) + region.start[0])

    def _exposed_voxels(self) -> int:
        beside_undrawn = (np.setdiff1d(self.slices + step, self.slices) - step for step in (-1, 1))
        return sum(self.plane(at).size for slices in beside_undrawn for at in slices)

    @property
    def has_gaps(self) -> bool:
        return bool((np.diff(self.slices) > 1).any())

    def turned(self, region: Region) -> Region:
        """A canonical region with the drawing's axes, or the other way round."""
        return region.transposed(axis_first(self.axis))

    def plane(self, at: int) -> Region:
        return on_slices(self.region, [at])

    def with_slices(self, slices: Iterable[int], region: Region = EMPTY) -> "Drawing":
        return Drawing(self.axis, self.region | region, np.union1d(self.slices, list(slices)).astype(int))


def on_slices(region: Region, slices: Iterable[int] | np.ndarray) -> Region:
    """The part of a region that lies on those slices of its first axis."""
    chosen = np.flatnonzero(np.isin(np.arange(len(region.mask)) + region.start[0], list(slices)))
    if not len(chosen):
        return EMPTY
    mask = np.zeros_like(region.mask[chosen[0] : chosen[-1] + 1])
    mask[chosen - chosen[0]] = region.mask[chosen]
    return Region.of(mask, (region.start[0] + int(chosen[0]), *region.start[1:]))


def occupied_slices(region: Region) -> np.ndarray:
    return np.flatnonzero(region.mask.any((1, 2))) + region.start[0]
