"""How the refiner is trained: on made-up mistakes, and the clicks that a user would answer with."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine.augment import Patch, draw_patch, smooth_noise, vary_appearance
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.losses import IGNORE, supervised_loss
from proxyseg.lib.engine.unet import UNet
from proxyseg.lib.methods.refine import shapes
from proxyseg.lib.methods.refine.network import ASPECT, RefinerPlan, network_input

LEAST_VOXELS = 30
AIR = 0.04


class RefinerRecipe:
    def __init__(self, plan: RefinerPlan, cases: Sequence[Case]) -> None:
        self.plan, self.cases = plan, cases
        self.network = UNet(plan.architecture)
        self.middle = np.array(plan.patch) // 2

    def batch(self, rng: Generator) -> tuple[Tensor, ...]:
        examples: list[tuple[Tensor, Tensor]] = []
        while len(examples) < self.plan.batch:
            examples += self._examples(rng)
        inputs, targets = zip(*examples[: self.plan.batch], strict=True)
        return torch.stack(inputs), torch.stack(targets).byte()

    def loss(self, *batch: Tensor) -> Tensor:
        inputs, targets = batch
        # Scoring each view alone gives a small lesion the weight of a liver.
        views = zip(*(level.split(1) for level in self.network(inputs)), strict=True)
        losses = [
            supervised_loss(self.network, list(levels), target[None], every=2)
            for levels, target in zip(views, targets, strict=True)
        ]
        return torch.stack(losses).mean()

    def _examples(self, rng: Generator) -> list[tuple[Tensor, Tensor]]:
        """A view is costly, so each serves twice, unless it holds nothing to click on."""
        kind = rng.choice(("organ", "painted", "tissue"), p=(0.66, 0.17, 0.17))
        patch, value = self._view(rng, anywhere=kind == "tissue")
        if kind == "organ":
            truth = patch.labels == value
        else:
            truth = self._painted(patch, rng) if kind == "painted" else self._tissue(patch, rng)
        if truth.sum() < LEAST_VOXELS:
            return []
        vary_appearance(patch, rng)
        fresh = 0.35 if kind == "organ" else 0.65
        images = (patch.image.pow(np.exp(rng.normal(0, 0.2))) for _ in range(2))
        return [each for image in images for each in self._prompted(image, truth, fresh, rng)]

    def _prompted(
        self, image: Tensor, truth: Tensor, fresh: float, rng: Generator
    ) -> list[tuple[Tensor, Tensor]]:
        if rng.random() < fresh:
            prior, target, clicks = self._from_nothing(truth, rng)
        else:
            prior, target, clicks = self._from_mistake(image, truth, rng)
        if not clicks:
            return []
        # Earlier clicks, which the mask already obeys, lie near the outline.
        if rng.random() < 0.5:
            blurred = shapes.soften(target, 9)
            settled = blurred * (1 - blurred) * (prior == target)
            clicks += _pick(settled, rng, int(rng.integers(1, 5)))
        inside, outside = ([c for c in clicks if target[tuple(c)] == side] for side in (True, False))
        return [(network_input(image, shapes.soften(prior), inside, outside), target)]

    def _view(self, rng: Generator, anywhere: bool) -> tuple[Patch, int]:
        shares = np.array([len(case.organ_points) + 0.1 for case in self.cases])
        case = self.cases[rng.choice(len(shares), p=shares / shares.sum())]
        value = int(rng.choice(list(case.organ_points))) if case.organ_points else IGNORE
        pixel = np.exp(rng.uniform(*np.log(self.plan.pixel_mm)))
        if anywhere or not case.organ_points:
            centre = rng.uniform(0.15, 0.85, 3) * case.extent
        else:
            centre = rng.choice(case.organ_points[value]) + rng.normal(0, 3 * pixel, 3)
        return draw_patch(case, rng, centre, self.plan.patch, pixel * ASPECT), value

    def _painted(self, patch: Patch, rng: Generator) -> Tensor:
        shape = self.plan.patch
        if rng.random() < 0.7:
            depth = shapes.blob(rng, shape, self.middle + rng.normal(0, 2, 3), np.exp(rng.uniform(1.1, 3.2)))
        else:
            depth = shapes.tube(rng, shape)
        shapes.paint(patch.image, depth, rng)
        patch.labels[depth > 0] = 0
        return depth > 0

    def _tissue(self, patch: Patch, rng: Generator) -> Tensor:
        """An unlabelled structure that stands apart; in air there is only the clicked spot."""
        central = tuple(slice(at // 2, at * 3 // 2) for at in self.middle)
        if patch.image[tuple(self.middle)] < AIR and rng.random() < 0.15:
            return (shapes.blob(rng, self.plan.patch, self.middle, 4) > 0) & (patch.image < 2 * AIR)
        candidates = (patch.image[central] - 0.25).clamp_min(0) ** 2 * (patch.labels[central] == 0)
        for seed in _pick(candidates, rng, 3):
            piece = torch.from_numpy(
                shapes.like_its_neighbours(patch.image, tuple(seed + self.middle // 2), rng)
            )
            size = int(piece.sum())
            if LEAST_VOXELS < size < piece.numel() / 8 and patch.labels[piece].count_nonzero() < size / 20:
                return piece
        return torch.zeros(self.plan.patch, dtype=torch.bool)

    def _from_nothing(self, truth: Tensor, rng: Generator) -> tuple[Tensor, Tensor, list[np.ndarray]]:
        clicks = _pick(_depth(truth, 3) ** 4 * self._centrality(), rng, 1)
        if rng.random() < 0.25:
            clicks += _pick(_depth(truth, 2) ** 4, rng, int(rng.integers(1, 3)))
        return torch.zeros_like(truth), truth, clicks

    def _from_mistake(
        self, image: Tensor, truth: Tensor, rng: Generator
    ) -> tuple[Tensor, Tensor, list[np.ndarray]]:
        """The target keeps every flaw but the clicked one: a correction must leave the rest alone."""
        shape = self.plan.patch
        wobble = smooth_noise(rng, (1, 8, 8, 8), shape)[0] * rng.uniform(0, 0.3)
        rough = shapes.soften(truth, 5) + wobble.clamp_(-0.45, 0.45) > 0.5
        outline = shapes.soften(truth) * shapes.soften(~truth)
        mistakes = [self._mistake(image, truth, outline * self._centrality(), rng)]
        if rng.random() < 0.35:
            mistakes.append(self._mistake(image, truth, outline, rng))
        clicked = mistakes[0]
        near = shapes.soften(clicked, 5) > 0.01
        target = rough
        for ignored in mistakes[1:]:
            if not (ignored & near).any():
                target = torch.where(ignored, ~truth, target)
        prior, target = torch.where(clicked, ~truth, target), torch.where(near, truth, target)
        clicks = _pick(_depth(clicked, 3) ** 6 * clicked, rng, 1) if clicked.sum() > LEAST_VOXELS else []
        return prior, target, clicks

    def _mistake(self, image: Tensor, truth: Tensor, where: Tensor, rng: Generator) -> Tensor:
        """A stretch of outline that is off, a missed part, or a leak into tissue that looks alike."""
        spot = next(iter(_pick(where, rng, 1)), self.middle)
        lump = shapes.blob(rng, self.plan.patch, spot, np.exp(rng.uniform(1.6, 3.5))) > 0
        if rng.random() < 0.2:
            blurred = shapes.soften(truth, int(rng.choice((5, 7, 9))))
            return lump & ((blurred > rng.choice((0.1, 0.9))) != truth)
        if rng.random() < 0.58:
            return lump & truth
        if rng.random() < 0.8:
            unlike = (shapes.soften(image) - image[truth].median()).abs()
            lump &= shapes.soften(unlike < rng.uniform(0.1, 0.35)) > 0.5
        return lump & ~truth

    def _centrality(self) -> Tensor:
        z, y, x = (torch.linspace(-1, 1, count) ** 2 for count in self.plan.patch)
        return 1 / (1 + 8 * (z[:, None, None] + y[:, None] + x)) ** 4


def _depth(mask: Tensor, reach: int) -> Tensor:
    """A cheap stand-in for distance from the outline: high where all that is around is mask."""
    in_plane = shapes.soften(mask, 4 * reach + 1)
    return (shapes.averaging(len(mask), 2 * reach + 1) @ in_plane.flatten(1)).view_as(mask) * mask


def _pick(weights: Tensor, rng: Generator, count: int) -> list[np.ndarray]:
    totals = weights.flatten().double().cumsum(0).numpy()
    if totals[-1] <= 0:
        return []
    drawn = np.searchsorted(totals, rng.uniform(0, totals[-1], count), side="right")
    return list(np.transpose(np.unravel_index(drawn, weights.shape)))
