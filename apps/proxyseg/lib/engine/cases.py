"""Prepared training cases: plain arrays on disk, which any machine with torch can read."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine.losses import IGNORE, UNSURE

ARRAYS = ("image", "enhancement", "labels")
CHANGE_MM = 12
# Of the views of an organ that someone corrected, this share is of the corrections.
CORRECTED_SHARE = 0.5

Point = tuple[float, ...]


@dataclass(frozen=True)
class Notes:
    """What is known of an organ beyond its voxels. Places are in millimetres from the first voxel.

    `trust` weighs it in training; at 0 nobody drew it, so it may lie anywhere in the background.
    If it is drawn `partly`, it may lie in the voxels marked `UNSURE`. `drawn` are the heights of
    the axial slices that a person drew before the rest was filled in. If it is `remembered`,
    its voxels are an earlier model's answer.
    """

    trust: float = 1
    partly: bool = False
    click: Point | None = None
    corrected: tuple[Point, ...] = ()
    drawn: tuple[float, ...] = ()
    remembered: bool = False


@dataclass(frozen=True)
class Case:
    """A scan cropped to the body, as (z, y, x) arrays in canonical orientation.

    `image` runs from 0 to 1 across the model's window. `enhancement` is the part of it that is
    owed to contrast agent. `centre` is the body's centre in millimetres from the first voxel.
    `labels` number the `organs` from 1.
    """

    name: str
    modality: str
    spacing: tuple[float, float, float]
    centre: tuple[float, float, float]
    organs: dict[str, Notes]
    image: np.ndarray
    enhancement: np.ndarray
    labels: np.ndarray

    @cached_property
    def notes(self) -> dict[int, Notes]:
        return dict(enumerate(self.organs.values(), 1))

    @cached_property
    def organ_points(self) -> dict[int, np.ndarray]:
        """A sample of each organ's voxels, in millimetres."""
        sparse = self.labels[:, ::3, ::3]
        step = np.multiply(self.spacing, (1, 3, 3))
        values = [int(value) for value in np.unique(sparse) if value in self.notes]
        return {value: np.argwhere(sparse == value) * step for value in values}

    @cached_property
    def organ_changes(self) -> dict[int, float]:
        """The share of each organ that is no longer organ `CHANGE_MM` further up."""
        sparse, step = self.labels[:, ::3, ::3], max(1, round(CHANGE_MM / self.spacing[0]))
        kept = np.bincount(sparse[step:][sparse[step:] == sparse[:-step]], minlength=256)
        return {value: 1 - kept[value] / len(points) for value, points in self.organ_points.items()}

    @cached_property
    def meanings(self) -> Tensor:
        """For each label value: its weight, and then which classes count as background there."""
        table = torch.zeros(256, len(self.organs) + 2)
        table[:, :2], table[IGNORE, 0] = 1, 0
        for value, notes in self.notes.items():
            table[value, 0] = notes.trust
            table[0, value + 1] = notes.trust == 0
            table[UNSURE, value + 1] = notes.trust == 0 or notes.partly
        return table

    @property
    def extent(self) -> np.ndarray:
        return np.multiply(self.image.shape, self.spacing)

    def pick_organ(self, rng: Generator, weights: np.ndarray | float = 1) -> int:
        """One of `organ_points`, by its weight and by how far it is trusted."""
        shares = np.array([self.notes[value].trust for value in self.organ_points]) * weights + 1e-9
        return int(rng.choice(list(self.organ_points), p=shares / shares.sum()))

    def pick_point(self, rng: Generator, value: int) -> np.ndarray:
        """Somewhere in an organ, or where a person corrected it."""
        corrected = self.notes[value].corrected
        use_corrected = corrected and rng.random() < CORRECTED_SHARE
        return rng.choice(np.array(corrected) if use_corrected else self.organ_points[value]).copy()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        facts = {key: getattr(self, key) for key in ("name", "modality", "spacing", "centre")}
        organs = {name: asdict(notes) for name, notes in self.organs.items()}
        (folder / "case.json").write_text(json.dumps(facts | {"organs": organs}))

    @classmethod
    def load(cls, folder: Path) -> "Case":
        facts = json.loads((folder / "case.json").read_text())
        facts["organs"] = {name: Notes(**notes) for name, notes in facts["organs"].items()}
        return cls(**facts, **{name: np.load(folder / f"{name}.npy", mmap_mode="c") for name in ARRAYS})
