"""Named structures on a grid. They may overlap, as a tumour does its liver."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
from scipy import ndimage

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.organs import find_name, number_names, standard_name
from proxyseg.lib.imaging.region import EMPTY, Region, bounding_box, shifted, starts, widened

LARGEST_VALUE = (1 << 16) - 1


class Algorithm(StrEnum):
    """How a structure came about, in DICOM's words."""

    AUTOMATIC = "AUTOMATIC"
    SEMIAUTOMATIC = "SEMIAUTOMATIC"
    MANUAL = "MANUAL"


@dataclass(frozen=True, eq=False)
class Labels:
    """An empty region is a structure that was looked for and is absent.

    `guessed` says that the file named nothing, so that the names are our defaults.
    `unnamed` are the values that not even those cover. `made_by` names the models.
    `file_values` are the values that the structures had in the file that they were read from.
    """

    grid: Grid = field(repr=False)
    regions: Mapping[str, Region] = field(repr=False)
    algorithms: Mapping[str, Algorithm] = field(default_factory=dict, repr=False)
    guessed: bool = False
    unnamed: tuple[int, ...] = ()
    made_by: str = ""
    files: tuple[Path, ...] = field(default=(), repr=False)
    file_values: Mapping[str, int] = field(default_factory=dict, repr=False)

    @classmethod
    def gather(cls, grid: Grid, parts: Iterable[tuple[str, Region, Algorithm | None]]) -> "Labels":
        """Parts that share a name become one structure."""
        regions: dict[str, Region] = {}
        algorithms = {}
        for given, region, algorithm in parts:
            name = standard_name(given)
            regions[name] = regions.get(name, EMPTY) | region
            if algorithm:
                algorithms[name] = algorithm
        return cls(grid, regions, algorithms)

    def __getitem__(self, name: str) -> np.ndarray:
        """One structure, whole, as a [k, j, i] boolean array."""
        found = find_name(name, self.regions)
        if found is None:
            raise KeyError(f"{name!r} is not among {', '.join(self.regions)}")
        return self.regions[found].dense(self.grid.shape)

    @property
    def present(self) -> dict[str, Region]:
        return {name: region for name, region in self.regions.items() if region}

    @property
    def is_plain_mask(self) -> bool:
        return self.guessed and list(self.file_values.values()) in ([1], [255])

    @property
    def values(self) -> dict[str, int]:
        return number_names(self.regions)

    @property
    def volumes_ml(self) -> dict[str, float]:
        return {name: self.grid.volume_ml(region) for name, region in self.present.items()}

    def algorithm(self, name: str) -> Algorithm:
        """A file that does not say may have been drawn, computed or both."""
        return self.algorithms.get(name, Algorithm.SEMIAUTOMATIC)

    def flatten(self, values: Mapping[str, int] | None = None) -> np.ndarray:
        """One [k, j, i] labelmap of the structures in `values`. In an overlap the smaller wins."""
        return paint(self.regions, self.values if values is None else values, self.grid.shape)

    def layers(self) -> list[list[str]]:
        """The names, grouped so that no two in a group overlap."""
        layers: list[list[str]] = [[]]
        for name, region in self.regions.items():
            free = (row for row in layers if not any(region & self.regions[n] for n in row))
            if (layer := next(free, None)) is None:
                layers.append(layer := [])
            layer.append(name)
        return layers

    def renamed(self, names: Mapping[str, str]) -> "Labels":
        new = {name: standard_name(names.get(find_name(name, names) or name, name)) for name in self.regions}
        parts = ((new[name], region, self.algorithms.get(name)) for name, region in self.regions.items())
        gathered = Labels.gather(self.grid, parts)
        values = {new[name]: value for name, value in self.file_values.items() if name in new}
        return replace(self, regions=gathered.regions, algorithms=gathered.algorithms, file_values=values)

    def upright(self) -> "Labels":
        """On the canonical grid."""
        canonical = self.grid.canonical
        return replace(
            self, grid=canonical.grid, regions={n: canonical.from_source(r) for n, r in self.regions.items()}
        )

    def from_upright(self, grid: Grid) -> "Labels":
        """From `grid`'s canonical grid, back onto it."""
        return replace(
            self, grid=grid, regions={n: grid.canonical.to_source(r) for n, r in self.regions.items()}
        )

    def onto(self, grid: Grid) -> "Labels":
        """The same structures on another grid, matched in patient space."""
        if self.grid.matches(grid):
            return replace(self, grid=grid)
        regions = {name: _moved(region, self.grid, grid) for name, region in self.regions.items()}
        if self.present and not any(regions.values()):
            raise not_overlapping(grid)
        return replace(self, grid=grid, regions=regions)


def paint(
    regions: Mapping[str, Region], values: Mapping[str, int], shape: tuple[int, ...], first_slice: int = 0
) -> np.ndarray:
    """The slices of a labelmap from `first_slice` on."""
    labelmap = np.zeros(shape, np.min_scalar_type(max(values.values(), default=1)))
    for name in sorted(values, key=lambda name: -regions[name].size):
        region = regions[name]
        box = widened(shifted(region.box, (-first_slice, 0, 0)), 0, shape)
        if labelmap[box].size:
            mask = region.mask[shifted(box, np.subtract((first_slice, 0, 0), region.start))]
            np.copyto(labelmap[box], values[name], "unsafe", mask)
    return labelmap


def not_overlapping(grid: Grid) -> InputError:
    return InputError(
        f"The labels do not overlap the scan ({grid.size_text} voxels) in patient space. "
        "Check that they were made for this scan."
    )


def split_labelmap(labelmap: np.ndarray) -> dict[int, Region]:
    """Each nonzero value's region."""
    box = bounding_box(labelmap)
    if box is None:
        return {}
    crop = labelmap[box]
    if crop.dtype.kind == "f":
        crop = np.nan_to_num(crop)
        if np.abs(crop - np.rint(crop)).max() > 1e-2:
            raise InputError(
                "The labels hold fractions, so they are probabilities or were resampled by "
                "interpolation. Save whole numbers, resampling by nearest neighbour."
            )
        crop = np.rint(crop)
    if crop.min() < 0 or crop.max() > LARGEST_VALUE:
        raise InputError(
            f"Label values run from 0 to {LARGEST_VALUE}, but these run from {crop.min():g} to "
            f"{crop.max():g}. Is this the scan itself?"
        )
    crop = crop.astype(np.min_scalar_type(int(crop.max())), copy=False)
    found = {value: part for value, part in enumerate(ndimage.find_objects(crop), 1) if part}
    if len(found) > 255:
        raise InputError(f"The labels hold {len(found)} values, past the limit of 255. Is this a scan?")
    return {
        value: Region(starts(shifted(part, starts(box))), crop[part] == value)
        for value, part in found.items()
    }


def _moved(region: Region, source: Grid, target: Grid) -> Region:
    if not region:
        return region
    low, high = target.reach(source, region.box)
    edges = np.floor(low).astype(int), np.ceil(high).astype(int) + 1
    box = widened(tuple(map(slice, *edges)), 0, target.shape)
    padded = np.pad(region.mask, 1)
    plane = np.moveaxis(np.mgrid[0:1, box[1], box[2]][:, 0], 0, -1).astype(float)
    mask = np.zeros((box[0].stop - box[0].start, *plane.shape[:2]), bool)
    for row, k in enumerate(range(box[0].start, box[0].stop)):
        plane[..., 0] = k
        # The nudge settles exact ties one way, whatever the rounding in either header.
        nearest = np.floor(source.to_indices(target.to_world(plane)) + 0.501).astype(np.intp)
        indices = tuple(nearest[..., axis] + 1 - region.start[axis] for axis in range(3))
        mask[row] = padded.take(np.ravel_multi_index(indices, padded.shape, mode="clip"))
    return Region.of(mask, starts(box))
