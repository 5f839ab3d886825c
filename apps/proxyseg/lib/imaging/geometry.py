"""Voxel grids in patient space.

Arrays are indexed [k, j, i], as SimpleITK's are. Users and clients give voxels as (i, j, k).
Patient space is DICOM's: millimetres towards left, posterior and superior (LPS).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from numbers import Real
from typing import Any

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.region import Box, Index, Region


@dataclass(frozen=True, eq=False)
class Grid:
    """An array's shape, and the affine that takes (i, j, k, 1) to patient space.

    Where slices are unevenly spaced, the affine holds the mean step and `slice_positions` gives
    each slice's fractional k.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    slice_positions: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
            raise InputError("The header gives no usable voxel size or orientation.")

    @classmethod
    def from_axes(
        cls,
        shape: tuple[int, ...],
        steps: np.ndarray,
        origin: np.ndarray,
        slice_positions: np.ndarray | None = None,
    ) -> "Grid":
        """The rows of `steps` are one voxel's move along i, j and k."""
        affine = np.eye(4)
        affine[:3] = np.vstack([steps, origin]).T
        return cls(shape, affine, slice_positions)

    @property
    def steps(self) -> np.ndarray:
        return self.affine[:3, :3].T

    @cached_property
    def spacing(self) -> np.ndarray:
        """Millimetres along each array axis, rounded so that a header's float noise is moot."""
        return np.linalg.norm(self.steps, axis=1)[::-1].round(4)

    @property
    def size_text(self) -> str:
        return " x ".join(map(str, self.shape[::-1]))

    @property
    def spacing_text(self) -> str:
        return " x ".join(f"{step:.3g}" for step in self.spacing[::-1]) + " mm"

    @cached_property
    def voxel_ml(self) -> np.ndarray:
        """A voxel's volume in each slice."""
        uneven = self.slice_positions
        thickness = np.ones(self.shape[0]) if uneven is None else np.gradient(uneven)
        return thickness * abs(np.linalg.det(self.steps)) / 1000

    def volume_ml(self, region: Region) -> float:
        counts = [np.count_nonzero(plane) for plane in region.mask]
        return float(self.voxel_ml[region.box[0]] @ counts)

    def voxel(self, point: Any, kind: str) -> Index:
        """A user's click as a whole (i, j, k) within the grid."""
        is_triple = isinstance(point, Sequence | np.ndarray) and len(point) == 3
        if not is_triple or not all(isinstance(at, Real) and not isinstance(at, bool) for at in point):
            raise InputError(f"Each {kind} click must be three numbers, [i, j, k], not {point!r:.80}.")
        if not all(-0.5 <= at < count - 0.5 for at, count in zip(point, self.shape[::-1], strict=True)):
            raise InputError(
                f"The {kind} click [{', '.join(map(str, point)):.80}] is outside the volume, which has "
                f"{self.size_text} voxels counted from 0."
            )
        return tuple(round(float(at)) for at in point)

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        """(..., 3) array indices, whole or not, to patient space."""
        if self.slice_positions is not None:
            indices = _remap_k(indices, np.arange(self.shape[0]), self.slice_positions)
        return indices @ self.steps[::-1] + self.affine[:3, 3]

    def to_indices(self, points: np.ndarray) -> np.ndarray:
        indices = (points - self.affine[:3, 3]) @ np.linalg.inv(self.steps[::-1])
        if self.slice_positions is not None:
            indices = _remap_k(indices, self.slice_positions, np.arange(self.shape[0]))
        return indices

    def matches(self, other: "Grid") -> bool:
        """Whether the two agree to a twentieth of a voxel throughout.

        Files other than DICOM cannot state uneven slices, so the mean step is what is compared.
        """
        drift = np.linalg.solve(self.affine, other.affine) - np.eye(4)
        return self.shape == other.shape and (np.abs(drift) @ (*self.shape[::-1], 1)).max() < 0.05

    def reach(self, other: "Grid", box: Box | None = None) -> np.ndarray:
        """The lowest and highest of our indices at the outer corners of the other's box, or all of it."""
        sides = box or [slice(0, count) for count in other.shape]
        corners = np.array(list(product(*((side.start - 0.5, side.stop - 0.5) for side in sides))))
        indices = self.to_indices(other.to_world(corners))
        return np.array([indices.min(0), indices.max(0)])

    def extended_over(self, other: "Grid") -> "Grid":
        """This grid with as many more voxels as it takes to hold the other, if the two meet."""
        low, high = np.rint(self.reach(other) + np.array([[0.6], [0.4]])).astype(int)
        if (high <= 0).any() or (low >= self.shape).any():
            raise InputError("The two do not overlap in patient space. Check that they are of one scan.")
        low, high = np.minimum(low, 0), np.maximum(high, self.shape)
        if self.slice_positions is not None or (high - low == self.shape).all():
            return self
        return Grid.from_axes(tuple((high - low).tolist()), self.steps, self.to_world(low))

    @cached_property
    def canonical(self) -> "Canonical":
        return Canonical(self)


def _remap_k(indices: np.ndarray, known: np.ndarray, mapped: np.ndarray) -> np.ndarray:
    """Piecewise linear, carrying the outermost steps on beyond the ends."""
    k = indices[..., 0]
    piece = np.clip(np.searchsorted(known, k) - 1, 0, len(known) - 2)
    k = mapped[piece] + (k - known[piece]) * (np.diff(mapped) / np.diff(known))[piece]
    return np.concatenate([k[..., None], indices[..., 1:]], -1)


class Canonical:
    """How methods see a grid: even slices, and (z, y, x) axes nearest to superior, posterior, left.

    Axes are only reordered and reversed, so every way of storing a scan gives the same array.
    """

    def __init__(self, grid: Grid) -> None:
        directions = grid.steps[::-1, ::-1].T / grid.spacing
        self.axes = max(permutations(range(3)), key=lambda axes: abs(directions[:, axes]).trace())
        self.flips = [world for world, axis in enumerate(self.axes) if directions[world, axis] < 0]

        slices = np.arange(grid.shape[0])
        positions = slices if grid.slice_positions is None else grid.slice_positions
        step = np.diff(positions).min(initial=1)
        # At the finest step, every source slice gets an even slice to itself.
        self._even_of_source = np.floor(positions / step + 0.5 + 1e-9).astype(int)
        even = np.arange(self._even_of_source[-1] + 1)
        self._source_of_even = np.interp(even, self._even_of_source, slices)
        self._uneven = len(even) != len(slices)
        self.shape = tuple((len(even), *grid.shape[1:])[axis] for axis in self.axes)
        self.spacing = (grid.spacing * (step, 1, 1))[list(self.axes)]
        self._steps = (grid.steps[::-1] * np.array((step, 1, 1))[:, None])[list(self.axes)]
        self._origin = grid.affine[:3, 3]

    @cached_property
    def grid(self) -> Grid:
        """The canonical array's own place in the patient."""
        flipped = np.isin(range(3), self.flips)
        origin = self._origin + (np.subtract(self.shape, 1) * flipped) @ self._steps
        return Grid.from_axes(self.shape, (self._steps * np.where(flipped, -1, 1)[:, None])[::-1], origin)

    def voxels(self, source: np.ndarray) -> np.ndarray:
        if self._uneven:
            even = np.empty((len(self._source_of_even), *source.shape[1:]), source.dtype)
            for plane, k in zip(even, self._source_of_even, strict=True):
                plane[:] = source[int(k)] * (1 - k % 1) + source[int(np.ceil(k))] * (k % 1)
            source = even
        return np.flip(source.transpose(self.axes), self.flips)

    def index(self, ijk: Index) -> Index:
        return tuple(int(self.slice_positions(axis)[ijk[2 - self.axes[axis]]]) for axis in range(3))

    def slice_positions(self, axis: int) -> np.ndarray:
        """Where each source slice across a canonical axis lies along it."""
        positions = np.arange(self.shape[axis]) if self.axes[axis] else self._even_of_source
        return self.shape[axis] - 1 - positions if axis in self.flips else positions

    def from_source(self, region: Region) -> Region:
        if self._uneven:
            region = region.picking(np.rint(self._source_of_even).astype(int))
        return region.transposed(self.axes).flipped(self.flips, self.shape)

    def to_source(self, region: Region) -> Region:
        region = region.flipped(self.flips, self.shape).transposed(np.argsort(self.axes).tolist())
        return region.picking(self._even_of_source) if self._uneven else region
