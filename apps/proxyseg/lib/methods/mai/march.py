"""Crossing a gap one slice at a time, so that each slice starts from the one just finished."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.methods.mai.linear import interpolate_depth


@dataclass(frozen=True)
class March:
    """`mask` lies on the first of the `images`, and `goal`, if a slice is drawn ahead, on the last."""

    images: Tensor
    mask: Tensor
    goal: Tensor | None

    @property
    def slices_left(self) -> int:
        return len(self.images) - 1 - (self.goal is not None)

    def planes(self) -> Tensor:
        """What the networks see of the next slice. The linearly interpolated outline comes first."""
        count = len(self.images)
        goal = self.mask if self.goal is None else self.goal
        depth = interpolate_depth(torch.stack([self.mask, goal]), np.array([0, count - 1]), count)[1]
        nearness = 0 if self.goal is None else 3 / (count - 1) ** 0.5
        outlines = [(depth / 4).tanh() * 2, self.mask * 2.0, (goal.float() - 0.3) * nearness]
        return torch.cat([torch.stack(outlines), self.images[[0, 1, min(2, count - 1)]] * 4 - 1])

    def advanced(self, logits: Tensor) -> "March":
        return March(self.images[1:], logits > 0, self.goal)
