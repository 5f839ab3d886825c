"""A scan in memory."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.lattice import Lattice

if TYPE_CHECKING:
    from proxyseg.lib.imaging.files.dicom_stack import Frame

MODALITIES = ("CT", "MR")
SOFT_TISSUE = (-125.0, 275.0)
# Scanners and converters fill the space around the field of view with values below air's.
PADDING_BELOW_HU = -1100


@dataclass(frozen=True, eq=False)
class Volume:
    """[k, j, i] voxels on a grid. `files` and `frames` say where they were read from."""

    voxels: np.ndarray
    grid: Grid
    stated_modality: str | None = None
    files: tuple[Path, ...] = field(default=(), repr=False)
    frames: tuple["Frame", ...] = field(default=(), repr=False)
    stored_as: "Volume | None" = field(default=None, repr=False)

    def upright(self) -> "Volume":
        """The same scan, stored canonically."""
        return Volume(self.canonical, self.grid.canonical.grid, self.modality, stored_as=self)

    @cached_property
    def canonical(self) -> np.ndarray:
        return self.grid.canonical.voxels(self.voxels)

    @cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.grid.canonical.shape, self.grid.canonical.spacing, np.zeros(3))

    @cached_property
    def intensity_sample(self) -> np.ndarray:
        """Evenly spread voxels, without padding; the same ones however the scan is stored."""
        sample = self.canonical[tuple(slice(None, None, -(-n // 64)) for n in self.lattice.shape)]
        return sample[sample > PADDING_BELOW_HU]

    @cached_property
    def modality(self) -> str:
        """As stated, or else CT if fat and air read negative, which they never do on MR."""
        sample = self.intensity_sample
        negative = np.count_nonzero(sample < -40) >= 0.02 * sample.size
        return self.stated_modality or ("CT" if negative else "MR")

    @cached_property
    def fingerprint(self) -> str:
        """The same for one scan, however it is compressed, typed or oriented."""
        if self.stored_as:
            return self.stored_as.fingerprint
        centre = self.grid.affine[:3] @ (*((np.array(self.grid.shape[::-1]) - 1) / 2), 1)
        # Whole millimetres, cut where no usual header has its values.
        geometry = np.r_[self.lattice.shape, self.lattice.extent, centre]
        digest = hashlib.sha256(np.floor(geometry + 0.377).astype("<i8"))
        for plane in self.canonical:
            digest.update(np.ascontiguousarray(plane[::2, ::2], "<f4").data)
        return digest.hexdigest()[:32]

    def window(self, ct_window: tuple[float, float]) -> tuple[float, float]:
        """The intensities that networks see: fixed for CT, and the scan's own range otherwise."""
        if self.modality == "CT" or not self.intensity_sample.size:
            return ct_window
        low, high = np.percentile(self.intensity_sample, (0.5, 99.7)).tolist()
        return low, high if high > low else low + 1

    def as_modality(self, modality: str | None) -> "Volume":
        if modality is None:
            return self
        if modality.upper() not in MODALITIES:
            raise InputError(f"The modality must be CT or MR, not {modality!r}.")
        return replace(self, stated_modality=modality.upper())
