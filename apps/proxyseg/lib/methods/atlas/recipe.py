"""How FCN-DecNet is trained: on whole axial slices, since its unpooling takes a mean over each."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine.augment import Patch, draw_head, draw_patch, vary_appearance
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.losses import case_codes, dice_cross_entropy
from proxyseg.lib.methods.atlas.network import NEIGHBOUR_MM, DecNetPlan

SLICES = 6
SCORED_EVERY = 3


class DecNetRecipe:
    def __init__(self, plan: DecNetPlan, cases: Sequence[Case]) -> None:
        self.plan, self.cases, self.network = plan, cases, plan.build()
        self.shape, self.spacing = (3, *plan.shape), np.array((NEIGHBOUR_MM, plan.pixel_mm, plan.pixel_mm))

    def batch(self, rng: Generator) -> tuple[Tensor, ...]:
        cases = [self.cases[at] for at in rng.integers(len(self.cases), size=SLICES)]
        patches = [self._slice(case, rng) for case in cases]
        images, labels = zip(*((patch.image, patch.labels[1]) for patch in patches), strict=True)
        return torch.stack(images), torch.stack(labels), torch.cat([case.meanings for case in cases])

    def loss(self, *batch: Tensor) -> Tensor:
        images, labels, meanings = batch
        scored = slice(int(torch.randint(SCORED_EVERY, ())), None, SCORED_EVERY)
        logits = self.network(images)[:, :, scored].transpose(0, 1).flatten(1)
        return dice_cross_entropy(logits, case_codes(labels[:, scored]).flatten(), meanings)

    def _slice(self, case: Case, rng: Generator) -> Patch:
        centre = np.array((rng.uniform(0, case.extent[0]), *(case.centre[1:] + rng.normal(0, 10, 2))))
        if case.organ_points and rng.random() < 0.75:
            centre[0] = case.pick_point(rng, case.pick_organ(rng))[0] + rng.normal(0, 15)
        if self.plan.modality == "CT" and rng.random() < 0.02:
            patch = draw_head(rng, self.shape, self.spacing, self.plan.window)
        else:
            patch = draw_patch(case, rng, centre, self.shape, self.spacing)
        vary_appearance(patch, rng)
        return patch
