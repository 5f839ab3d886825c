"""Prepared training cases: plain arrays on disk, which any machine with torch can read."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from proxyseg.lib.engine.losses import IGNORE

ARRAYS = ("image", "enhancement", "labels")
CHANGE_MM = 12


@dataclass(frozen=True)
class Case:
    """A scan cropped to the body, as (z, y, x) arrays in canonical orientation.

    `image` runs from 0 to 1 across the model's window. `enhancement` is the part of it that is
    owed to contrast agent. `centre` is the body's centre in millimetres from the first voxel.
    """

    name: str
    modality: str
    spacing: tuple[float, float, float]
    centre: tuple[float, float, float]
    image: np.ndarray
    enhancement: np.ndarray
    labels: np.ndarray

    @cached_property
    def organ_points(self) -> dict[int, np.ndarray]:
        """A sample of each organ's voxels, in millimetres."""
        sparse = self.labels[:, ::3, ::3]
        step = np.multiply(self.spacing, (1, 3, 3))
        values = [int(value) for value in np.unique(sparse) if value not in (0, IGNORE)]
        return {value: np.argwhere(sparse == value) * step for value in values}

    @cached_property
    def organ_changes(self) -> dict[int, float]:
        """The share of each organ that is no longer organ `CHANGE_MM` further up."""
        sparse, step = self.labels[:, ::3, ::3], max(1, round(CHANGE_MM / self.spacing[0]))
        kept = np.bincount(sparse[step:][sparse[step:] == sparse[:-step]], minlength=256)
        return {value: 1 - kept[value] / len(points) for value, points in self.organ_points.items()}

    @property
    def extent(self) -> np.ndarray:
        return np.multiply(self.image.shape, self.spacing)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        facts = {key: getattr(self, key) for key in ("name", "modality", "spacing", "centre")}
        (folder / "case.json").write_text(json.dumps(facts))

    @classmethod
    def load(cls, folder: Path) -> "Case":
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="c") for name in ARRAYS}
        return cls(**json.loads((folder / "case.json").read_text()), **arrays)
