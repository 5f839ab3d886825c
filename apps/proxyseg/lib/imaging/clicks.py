"""Clicks, checked against the scan."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import Index, Region

MOST_CLICKS = 200
SPOT_MM = 2.5


@dataclass(frozen=True)
class Clicks:
    """Canonical (z, y, x) voxels, each in the order given."""

    inside: tuple[Index, ...]
    outside: tuple[Index, ...]

    @classmethod
    def parse(cls, foreground: Any, background: Any, grid: Grid) -> "Clicks":
        """From lists of (i, j, k). OHIF's stock panel repeats negative clicks as positive ones."""
        inside, outside = (
            dict.fromkeys(grid.canonical.index(point) for point in _points(side, given, grid))
            for side, given in (("foreground", foreground), ("background", background))
        )
        if not (inside or outside):
            raise InputError("There is no click. Give at least one foreground voxel as [i, j, k].")
        return cls(tuple(voxel for voxel in inside if voxel not in outside), tuple(outside))

    def obeyed(self, mask: Region, lattice: Lattice) -> Region:
        """Where the mask does not do as it was told, a small spot does, and then the voxel itself."""
        for radius in (SPOT_MM, 0):
            mask |= Region.union(lattice.ball(each, radius) for each in self.inside if each not in mask)
            for click in self.outside:
                if click in mask:
                    mask -= lattice.ball(click, radius)
        return mask


def _points(side: str, given: Any, grid: Grid) -> list[Index]:
    points = [] if given is None else given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(points, list | tuple):
        raise InputError(f"{side} must be a list of [i, j, k] clicks, not {given!r:.80}.")
    if len(points) > MOST_CLICKS:
        raise InputError(f"There are {len(points)} {side} clicks, past the limit of {MOST_CLICKS}.")
    return [grid.voxel(point, side) for point in points]
