"""Views of single structures, for networks that are told what to outline and need not know it."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine import shapes
from proxyseg.lib.engine.augment import Patch, Shape, draw_patch, pick, vary_appearance
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.findings import add_findings
from proxyseg.lib.engine.losses import IGNORE, UNSURE

LEAST_VOXELS = 30
AIR = 0.04
FAVOUR = 4
RESHAPED = 0.5


class Structures:
    """Draws an image, and in it an organ, a painted shape or a piece of unlabelled tissue."""

    def __init__(self, cases: Sequence[Case], shape: Shape, favoured: Collection[str] = ()) -> None:
        self.cases, self.shape, self.favoured = cases, shape, favoured
        self.middle = np.array(shape) // 2

    def around_click(self, rng: Generator, pixel_mm: float) -> tuple[Patch, Tensor, str]:
        """At any tilt, with slices twice as thick as pixels are wide."""
        kind = rng.choice(("organ", "painted", "tissue"), p=(0.7, 0.16, 0.14))
        case, value, centre = self._spot(rng, pixel_mm, anywhere=kind == "tissue")
        patch = draw_patch(
            case, rng, centre, self.shape, pixel_mm * shapes.ASPECT, reshape=rng.random() < RESHAPED
        )
        return patch, self._structure(case, patch, kind, value, rng), kind

    def in_slices(self, rng: Generator, pixel_mm: float) -> tuple[Patch, Tensor]:
        """As people draw: mostly on the scan's own axial slices, at times coronal or sagittal."""
        kind = rng.choice(("organ", "organs", "loops", "painted"), p=(0.76, 0.06, 0.13, 0.05))
        case, value, centre = self._spot(rng, pixel_mm, anywhere=False)
        axes = [(0, 1, 2), (1, 0, 2), (2, 0, 1)][rng.choice(3, p=(0.88, 0.07, 0.05))]
        step = case.spacing[0] * (2 if case.spacing[0] < 3.1 and rng.random() < 0.25 else 1)
        if axes[0]:
            step = rng.uniform(1, 4)
        elif case.organ_points:
            level = np.mean([centre[0], case.organ_points[value][:, 0].mean()])
            centre[0] = case.spacing[0] * round(level / case.spacing[0]) + step / 2
        order = np.argsort(axes)
        shape, spacing = np.array(self.shape)[order], np.array((step, pixel_mm, pixel_mm))[order]
        patch = draw_patch(
            case,
            rng,
            centre,
            tuple(shape.tolist()),
            spacing,
            level=not axes[0],
            reshape=rng.random() < RESHAPED,
        )
        if kind == "organ" and rng.random() < 0.6:
            add_findings(patch, case.organs, rng)
        flips = np.flatnonzero(rng.random(3) < (0.15, 0.05, 0.1)).tolist()
        patch.image, patch.labels = (
            each.permute(axes).flip(flips).contiguous() for each in (patch.image, patch.labels)
        )
        return patch, self._structure(case, patch, kind, value, rng)

    def between_drawn(self, rng: Generator, pixel_mm: float) -> tuple[Patch, Tensor] | None:
        """From one slice that a person drew to the next, if the organ that comes up has any."""
        case, value, centre = self._spot(rng, pixel_mm, anywhere=False)
        drawn = case.notes[value].drawn if value in case.notes else ()
        if len(drawn) < 2:
            return None
        above = np.searchsorted(drawn, centre[0]).clip(1, len(drawn) - 1)
        low, high = drawn[above - 1 : above + 1]
        steps = int(np.clip(round((high - low) / case.spacing[0]), 1, self.shape[0] - 1))
        centre[0], spacing = (low + high) / 2, np.array(((high - low) / steps, pixel_mm, pixel_mm))
        patch = draw_patch(case, rng, centre, (steps + 1, *self.shape[1:]), spacing, level=True)
        return patch, self._structure(case, patch, "organ", value, rng)

    def _spot(self, rng: Generator, pixel_mm: float, anywhere: bool) -> tuple[Case, int, np.ndarray]:
        shares = np.array([len(case.organ_points) + 0.1 for case in self.cases])
        case = self.cases[rng.choice(len(shares), p=shares / shares.sum())]
        names = list(case.organs)
        # Large organs, and those that change from slice to slice, have more to teach.
        weights = [
            len(points) ** 0.33 * case.organ_changes[at] * (FAVOUR if names[at - 1] in self.favoured else 1)
            for at, points in case.organ_points.items()
        ]
        value = case.pick_organ(rng, np.array(weights)) if weights else IGNORE
        if anywhere or not case.organ_points:
            return case, value, rng.uniform(0.15, 0.85, 3) * case.extent
        return case, value, case.pick_point(rng, value) + rng.normal(0, 3 * pixel_mm, 3)

    def _structure(self, case: Case, patch: Patch, kind: str, value: int, rng: Generator) -> Tensor:
        """Its mask, which is empty if it came out too small. The patch's look is varied too."""
        if kind in ("organ", "organs"):
            truth = patch.labels == value
            if kind == "organs":
                truth |= patch.labels == int(rng.integers(1, 9))
            if value in case.notes and case.notes[value].partly:
                # Where the contours stop, so does the scan.
                patch.image[patch.labels == UNSURE] = 0
        elif kind == "tissue":
            truth = self._tissue(patch, rng)
        else:
            truth = self._loops(patch, rng) if kind == "loops" else self._painted(patch, rng)
            patch.labels[truth] = 0
        if truth.sum() < LEAST_VOXELS:
            return torch.zeros_like(truth)
        vary_appearance(patch, rng)
        return truth

    def _painted(self, patch: Patch, rng: Generator) -> Tensor:
        if rng.random() < 0.7:
            radius = np.exp(rng.uniform(1.1, 3.2))
            depth = shapes.blob(rng, self.shape, self.middle + rng.normal(0, 2, 3), radius)
        else:
            depth = shapes.tube(rng, self.shape, self.middle)
        shapes.paint(patch.image, depth, rng)
        return depth > 0

    def _loops(self, patch: Patch, rng: Generator) -> Tensor:
        """Winding, branching tubes in fat, several to a slice, as bowel is."""
        centres = self.middle + rng.normal(0, 12, (rng.integers(2, 5), 3)) / shapes.ASPECT
        depth = torch.stack([shapes.tube(rng, self.shape, centre) for centre in centres]).amax(0)
        shapes.paint_bowel(patch.image, depth, rng)
        return depth > 0

    def _tissue(self, patch: Patch, rng: Generator) -> Tensor:
        """An unlabelled structure that stands apart; in air there is only the clicked spot."""
        central = tuple(slice(at // 2, at * 3 // 2) for at in self.middle)
        if patch.image[tuple(self.middle)] < AIR and rng.random() < 0.15:
            return (shapes.blob(rng, self.shape, self.middle, 4) > 0) & (patch.image < 2 * AIR)
        candidates = (patch.image[central] - 0.25).clamp_min(0) ** 2 * (patch.labels[central] == 0)
        for seed in pick(candidates, rng, 3):
            piece = torch.from_numpy(
                shapes.like_its_neighbours(patch.image, tuple(seed + self.middle // 2), rng)
            )
            size = int(piece.sum())
            if LEAST_VOXELS < size < piece.numel() / 8 and patch.labels[piece].count_nonzero() < size / 20:
                return piece
        return torch.zeros(self.shape, dtype=torch.bool)
