"""Grids parallel to a canonical scan, on which networks see it."""

from dataclasses import dataclass

import numpy as np

from proxyseg.lib.imaging.region import Box, Index, Region, around, box_shape, starts


@dataclass(frozen=True, eq=False)
class Lattice:
    """`origin` is in mm from the scan's first voxel."""

    shape: tuple[int, ...]
    spacing: np.ndarray
    origin: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, shape: tuple[int, ...], spacing: np.ndarray) -> "Lattice":
        return cls(shape, spacing, centre - (np.array(shape) - 1) * spacing / 2)

    @property
    def extent(self) -> np.ndarray:
        return self.spacing * self.shape

    @property
    def centre(self) -> np.ndarray:
        return self.origin + (self.extent - self.spacing) / 2

    def __getitem__(self, box: Box) -> "Lattice":
        return Lattice(box_shape(box), self.spacing, self.origin + self.spacing * starts(box))

    def respaced(self, spacing: np.ndarray, multiple: np.ndarray | int = 1) -> "Lattice":
        """The lattice of that spacing that covers this one."""
        shape = np.ceil(self.extent / spacing / multiple - 1e-6).astype(int) * multiple
        return Lattice.around(self.centre, tuple(shape.tolist()), spacing)

    def box_of(self, other: "Lattice", margin_mm: np.ndarray | float = 0) -> Box:
        """This lattice's voxels whose centres lie within the other."""
        reach = other.extent / 2 + margin_mm
        edges = (other.centre + [-reach, reach] - self.origin) / self.spacing
        start, stop = np.clip(np.ceil(edges), 0, self.shape).astype(int).tolist()
        return tuple(map(slice, start, stop))

    def voxel_at(self, mm: np.ndarray) -> Index:
        """The nearest voxel to a position."""
        nearest = np.rint((mm - self.origin) / self.spacing).astype(int)
        return tuple(nearest.clip(0, np.subtract(self.shape, 1)).tolist())

    def position(self, voxel: Index | np.ndarray) -> np.ndarray:
        return self.origin + self.spacing * voxel

    def near(self, voxel: Index, reach_mm: float) -> Box:
        return around(voxel, (reach_mm // self.spacing).astype(int), self.shape)

    def ball(self, voxel: Index, radius_mm: float) -> Region:
        box = self.near(voxel, radius_mm)
        z, y, x = (
            ((np.arange(side.start, side.stop) - at) * step) ** 2
            for side, at, step in zip(box, voxel, self.spacing, strict=True)
        )
        return Region.of(z[:, None, None] + y[:, None] + x <= radius_mm**2, starts(box))
