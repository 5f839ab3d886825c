"""How the two networks of `mai` are trained: together, the second on what the first finds."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.structures import Structures
from proxyseg.lib.methods.mai.linear import signed_depth
from proxyseg.lib.methods.mai.march import March
from proxyseg.lib.methods.mai.network import ROAD_PIXELS, MaiPlan, cut_patches, patch_corners

# The closing network is convolutional, so it can learn on less than its patch, which is quicker.
VIEW = (10, 96, 96)
MOST_MARCHES = 8
DEFORMABLE_ORGANS = ("stomach", "bowel")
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
    """Each step starts one march and moves all by a slice, so the networks meet their own errors."""

    def __init__(self, plan: MaiPlan, cases: Sequence[Case]) -> None:
        self.plan, self.network = plan, plan.build()
        self.structures = Structures(cases, VIEW, DEFORMABLE_ORGANS)
        self._marches: list[tuple[March, Tensor]] = []

    def batch(self, rng: Generator) -> tuple[Tensor, ...]:
        """The images and true masks of a gap, and whether its last slice counts as drawn."""
        while not (gap := self._gap(rng)):
            pass
        images, truth = (each.flip(0) for each in gap) if rng.random() < 0.5 else gap
        return images, truth, torch.tensor(rng.random() < 0.9)

    def loss(self, *batch: Tensor) -> Tensor:
        images, truth, has_goal = (each.cpu() for each in batch)
        fresh = March(images, truth[0], truth[-1] if has_goal else None), truth
        marches = [*self._marches, fresh][-MOST_MARCHES:]
        planes = torch.stack([march.planes() for march, _ in marches]).to(batch[0].device)
        depths = torch.from_numpy(np.stack([signed_depth(masks[1].numpy()) for _, masks in marches])).to(
            planes
        )
        corners = patch_corners(planes[:, 0] > 0)
        roads, organs = self.network(planes, corners)
        self._marches = [
            (march.advanced(found), masks[1:])
            for (march, masks), found in zip(marches, organs.detach().cpu(), strict=True)
            if march.slices_left > 1
        ]

        alpha = dice_share(int(self.network.steps) // STEPS_PER_EPOCH)
        self.network.steps += 1
        road_depths = ROAD_PIXELS / 2 + 0.1 - cut_patches(depths, corners).abs()
        # Cross-entropy keeps the logits honest, which blending two marches relies on.
        honesty = functional.binary_cross_entropy_with_logits(organs, (depths > 0).float())
        papers = dice_boundary_loss(roads, road_depths, alpha) + dice_boundary_loss(organs, depths, alpha)
        return papers + 3 * honesty

    def _gap(self, rng: Generator) -> tuple[Tensor, ...]:
        pixel_mm = self.plan.pixel_mm * np.exp(rng.uniform(-0.1, 0.25))
        if rng.random() < 0.5 and (view := self.structures.between_drawn(rng, pixel_mm)):
            (patch, truth), chosen = view, slice(None)
        else:
            patch, truth = self.structures.in_slices(rng, pixel_mm)
            present = np.flatnonzero(truth.flatten(1).any(1))
            # At times an end is past the organ, as a slice that is marked as empty is.
            past = rng.integers(0, 3, 2) * (rng.random(2) < 0.25)
            chosen = (
                slice(max(0, present[0] - past[0]), present[-1] + 1 + past[1]) if len(present) else slice(0)
            )
        images, truth = patch.image[chosen], truth[chosen]
        return (images, truth) if len(truth) > 2 and truth[[0, -1]].any() else ()
