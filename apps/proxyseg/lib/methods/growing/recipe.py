"""How the locator is trained: from one click an organ and scan, with no pixel labels."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from proxyseg.lib.engine.augment import Patch, draw_head, draw_patch, vary_appearance
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.methods.growing.network import GRID, PIXELS, LocatorPlan

VIEWS, SLICES_PER_VIEW, SLICE_MM = 6, 3, 18
# How far from a click, along and across slices, a patch still counts as central.
ALONG_MM, ACROSS_MM = 16, 9
AROUND_CLICK_MM = 8
BINS = 100


def key_interval(intensities: np.ndarray) -> tuple[float, float]:
    """The range of the commonest intensities that together make up half of them."""
    counts, edges = np.histogram(intensities, BINS, (0, 1))
    order = np.argsort(-counts, kind="stable")
    commonest = order[: np.searchsorted(counts[order].cumsum(), counts.sum() / 2) + 1]
    return float(edges[commonest.min()]), float(edges[commonest.max() + 1])


class LocatorRecipe:
    def __init__(self, plan: LocatorPlan, cases: Sequence[Case]) -> None:
        self.plan, self.cases, self.network = plan, cases, plan.build()
        self.spacing = np.array((SLICE_MM, plan.pixel_mm, plan.pixel_mm))
        self.shape = (SLICES_PER_VIEW, PIXELS, PIXELS)
        for at, organ in enumerate(plan.organs):
            if samples := [_around(case, click) for case in cases if (click := case.organs[organ].click)]:
                self.network.key_intervals[at] = torch.tensor(key_interval(np.concatenate(samples)))

    def batch(self, rng: Generator) -> tuple[Tensor, ...]:
        return tuple(map(torch.cat, zip(*(self._view(rng) for _ in range(VIEWS)), strict=True)))

    def loss(self, *batch: Tensor) -> Tensor:
        slices, targets, trust = batch
        losses = -(self.network(slices).log_softmax(-1) * targets).sum(-1)
        return (losses * trust).sum() / trust.sum().clamp_min(1)

    def _view(self, rng: Generator) -> tuple[Tensor, ...]:
        case = self.cases[rng.integers(len(self.cases))]
        notes = list(case.organs.values())
        clicked = [each for each in notes if each.click]
        centre = np.array((rng.uniform(0, case.extent[0]), *(case.centre[1:] + rng.normal(0, 12, 2))))
        if clicked and rng.random() < 0.65:
            shares = np.array([each.trust for each in clicked])
            click = np.array([each.click for each in clicked])[
                rng.choice(len(shares), p=shares / shares.sum())
            ]
            centre[0] = click[0] + rng.normal(0, ALONG_MM)
        if self.plan.modality == "CT" and rng.random() < 0.03:
            patch = draw_head(rng, self.shape, self.spacing, self.plan.window)
        else:
            patch = draw_patch(case, rng, centre, self.shape, self.spacing)
        vary_appearance(patch, rng)
        targets = torch.stack([_central_patches(patch, each.click) for each in notes], 1)
        return patch.image, targets, torch.tensor([each.trust for each in notes]).expand(len(targets), -1)


def _around(case: Case, click: Sequence[float]) -> np.ndarray:
    low, high = (
        np.rint(np.add(click, side) / case.spacing).astype(int)
        for side in (-AROUND_CLICK_MM, AROUND_CLICK_MM)
    )
    return case.image[tuple(map(slice, low.clip(0), high + 1))].ravel().astype(np.float32)


def _central_patches(patch: Patch, click: Sequence[float] | None) -> Tensor:
    """For each slice, the chance that each patch is the central one, and that none is."""
    central = torch.zeros(len(patch.image), GRID * GRID)
    if click and patch.knots is not None:
        knots = torch.from_numpy(patch.knots - click).float().movedim(-1, 0)[None]
        corners = functional.interpolate(
            knots, (len(central), GRID + 1, GRID + 1), mode="trilinear", align_corners=True
        )
        z, y, x = functional.avg_pool2d(corners[0], 2, 1).flatten(2)
        central = (-(y**2 + x**2) / (2 * ACROSS_MM**2)).softmax(1) * (-((z / ALONG_MM) ** 2) / 2).exp()
    return torch.cat([central, 1 - central.sum(1, keepdim=True)], 1)
