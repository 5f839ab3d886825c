"""How the two networks of `mai` are trained: together, the second on what the first finds."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.structures import Structures
from proxyseg.lib.methods.mai.linear import interpolate_depth, signed_depth
from proxyseg.lib.methods.mai.network import CLOSING_PATCH, ROAD_PIXELS, MaiPlan, cut_patches, patch_corners

VIEWS, SLICES_PER_VIEW = 2, 2
DEEPEST_PIXELS = 12
STEPS_PER_EPOCH = 50


def dice_share(epoch: int) -> float:
    """The paper's schedule: from 1 down to 0.8 over ten epochs."""
    return 1 - 0.02 * min(epoch, 10)


def dice_boundary_loss(logits: Tensor, depth: Tensor, alpha: float) -> Tensor:
    """Dice plus the boundary loss of Kervadec et al., against the target's signed depth."""
    found, target = logits.sigmoid(), depth > 0
    dice = (2 * (found * target).sum((1, 2)) + 20) / ((found + target).sum((1, 2)) + 20)
    boundary = -(found * depth.clamp(-DEEPEST_PIXELS, DEEPEST_PIXELS)).mean()
    return alpha * (1 - dice.mean()) + (1 - alpha) * boundary


class MaiRecipe:
    def __init__(self, plan: MaiPlan, cases: Sequence[Case]) -> None:
        self.plan, self.network = plan, plan.build()
        self.structures = Structures(cases, (10, CLOSING_PATCH, CLOSING_PATCH))

    def batch(self, rng: Generator) -> tuple[Tensor, ...]:
        views: list[tuple[Tensor, ...]] = []
        while len(views) < VIEWS:
            views += self._gap(rng)
        images, masks, depths = map(torch.cat, zip(*views, strict=True))
        return images, masks, depths, patch_corners(masks)

    def loss(self, *batch: Tensor) -> Tensor:
        images, masks, depths, corners = batch
        alpha = dice_share(int(self.network.steps) // STEPS_PER_EPOCH)
        self.network.steps += 1
        roads, organs = self.network(images, masks, corners)
        road_depths = ROAD_PIXELS / 2 + 0.1 - cut_patches(depths, corners).abs()
        return dice_boundary_loss(roads, road_depths, alpha) + dice_boundary_loss(organs, depths, alpha)

    def _gap(self, rng: Generator) -> list[tuple[Tensor, ...]]:
        """Slices from between two drawn ones, with their interpolated masks and true depths."""
        patch, truth = self.structures.in_slices(rng, self.plan.pixel_mm * np.exp(rng.uniform(-0.15, 0.3)))
        present = np.flatnonzero(truth.flatten(1).any(1))
        if len(present) < 2 + SLICES_PER_VIEW:
            return []
        drawn = present[[0, -1]]
        if len(present) > 6:
            drawn[1] -= rng.integers(0, 3)
        chosen = rng.choice(np.arange(drawn[0] + 1, drawn[1]), SLICES_PER_VIEW, replace=False)
        masks = interpolate_depth(truth[drawn], drawn, len(truth))[chosen] > 0
        if not masks.any() or masks.all():
            return []
        depths = np.stack([signed_depth(plane) for plane in truth[chosen].numpy()])
        return [(patch.image[chosen], masks, torch.from_numpy(depths))]
