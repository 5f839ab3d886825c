"""FCN-DecNet: a VGG-shaped encoder, and score maps that are unpooled, deconvolved and fused."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyseg.lib.engine.layers import Network, normalised

CONVOLUTIONS = (2, 2, 3, 3, 3)
LAST_STRIDE = 8
# A slice is seen with the ones this far above and below, as VGG's three colours.
NEIGHBOUR_MM = 6.0


@dataclass(frozen=True)
class DecNetPlan:
    """Without `unpooling`, the network is the FCN-8s that the paper compares it with."""

    organs: tuple[str, ...]
    modality: str
    window: tuple[float, float] = (-125, 275)
    pixel_mm: float = 1.7
    shape: tuple[int, int] = (192, 224)
    widths: tuple[int, ...] = (8, 16, 32, 48, 64)
    score_maps: int = 32
    unpooling: bool = True
    case_mm: ClassVar = (3.0, 1.3, 1.3)

    def build(self) -> "DecNet":
        return DecNet(self)


def unpool(coarse: Tensor, fine: Tensor) -> Tensor:
    """Put each coarse value where `fine` has its 2 x 2 window's maximum.

    The rest of a window gets the mean of the fine map if the value exceeds that mean, and else zero.
    """
    switches = functional.max_pool2d(fine.detach(), 2, return_indices=True)[1]
    mean = fine.mean((2, 3), keepdim=True)
    filling = torch.where(coarse > mean, mean, 0)
    return functional.max_unpool2d(coarse - filling, switches, (2, 2)) + functional.interpolate(
        filling, scale_factor=2
    )


def _stage(inputs: int, width: int, count: int) -> nn.Module:
    convs = (nn.Conv2d(*pair, 3, padding=1, bias=False) for pair in pairwise((inputs, *[width] * count)))
    return nn.Sequential(*(layer for conv in convs for layer in normalised(conv)), nn.MaxPool2d(2))


class DecNet(Network):
    def __init__(self, plan: DecNetPlan) -> None:
        super().__init__()
        widths, maps, self.unpooling = plan.widths, plan.score_maps, plan.unpooling
        stages = zip(pairwise((3, *widths)), CONVOLUTIONS, strict=True)
        self.stages = nn.ModuleList(_stage(*pair, count) for pair, count in stages)
        self.connected = nn.Sequential(
            *normalised(nn.Conv2d(widths[-1], 2 * widths[-1], 5, padding=2, bias=False)),
            *normalised(nn.Conv2d(2 * widths[-1], 2 * widths[-1], 1, bias=False)),
            nn.Conv2d(2 * widths[-1], maps, 1),
        )
        self.scores = nn.ModuleList(nn.Conv2d(width, maps, 1) for width in widths[:1:-1])
        enlarging = (3, 1, 1) if plan.unpooling else (4, 2, 1)
        self.rounds = nn.ModuleList(
            nn.Sequential(*normalised(nn.ConvTranspose2d(maps, maps, *layout, bias=False)))
            for layout in ((3, 1, 1), enlarging, enlarging)
        )
        # A deconvolution of stride 8, written as a convolution and a shuffle, which CPUs run faster.
        self.last = nn.Conv2d(maps, (len(plan.organs) + 1) * LAST_STRIDE**2, 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def forward(self, slices: Tensor) -> Tensor:
        """(B, 3, Y, X) to (B, classes, Y, X) logits."""
        pools = [(slices * 4 - 1).to(self.last.weight).contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            pools.append(stage(pools[-1]))
        fused = self.connected(pools[-1])
        for number, (score, deconvolve) in enumerate(zip(self.scores, self.rounds, strict=True)):
            scores = score(pools[-1 - number])
            fused = deconvolve(unpool(fused, scores) if number and self.unpooling else fused) + scores
        return functional.pixel_shuffle(self.last(fused), LAST_STRIDE).float()
