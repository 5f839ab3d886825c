"""Machine-assisted interpolation: one network finds an organ's boundary, and another closes it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyseg.lib.engine.layers import Network, conv_block
from proxyseg.lib.engine.unet import FOLD, SUBPIXELS

BOUNDARY_PATCH, CLOSING_PATCH = 64, 160
ROAD_PIXELS = 5
# A patch is cut wherever the contour crosses a square of this size.
PATCH_STEP = 48
CHANNELS = 6


@dataclass(frozen=True)
class MaiPlan:
    """The widths are the closing network's; the boundary network has half as many filters."""

    window: tuple[float, float] = (-125, 275)
    pixel_mm: float = 1.7
    widths: tuple[int, ...] = (16, 32, 48, 64)
    case_mm: ClassVar = (2.0, 1.2, 1.2)

    def build(self) -> "MaiNetworks":
        return MaiNetworks(self.widths)


class DenseBlock(nn.Module):
    """Each layer sees the output of all before it; a 1 x 1 transition ends the block."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        growth = max(8, width // 2)
        self.entry = conv_block(inputs, width, 1)
        self.layers = nn.ModuleList(conv_block(width + done * growth, growth) for done in range(layers))
        self.transition = conv_block(width + layers * growth, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.entry(features)
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        return self.transition(features)


class DenseUNet(nn.Module):
    """(B, channels, Y, X) to (B, Y, X) logits, with 2 x 2 pixels folded into channels to suit a CPU."""

    def __init__(self, channels: int, widths: tuple[int, ...], layers: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            DenseBlock(*pair, layers) for pair in pairwise((channels * SUBPIXELS, *widths))
        )
        self.up = nn.ModuleList(DenseBlock(fine + coarse, fine, layers) for fine, coarse in pairwise(widths))
        self.head = nn.Linear(widths[0], SUBPIXELS)

    def forward(self, planes: Tensor) -> Tensor:
        features = functional.pixel_unshuffle(planes, FOLD).to(self.head.weight)
        features, skips = features.contiguous(memory_format=torch.channels_last), []
        for level, block in enumerate(self.down):
            features = block(functional.avg_pool2d(features, 2) if level else features)
            skips.append(features)
        for block, skip in zip(reversed(self.up), skips[-2::-1], strict=True):
            features = block(torch.cat([skip, functional.interpolate(features, scale_factor=2)], 1))
        return functional.pixel_shuffle(self.head(features.movedim(1, -1)).movedim(-1, 1), FOLD)[:, 0].float()


class MaiNetworks(Network):
    """The Boundary Detection Network and the Organ Closing Network."""

    steps: Tensor

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.boundary = DenseUNet(CHANNELS, tuple(width // 2 for width in widths[1:]), 4)
        # More levels let the closing network see across an organ.
        self.closing = DenseUNet(CHANNELS + 1, (*widths, widths[-1]), 3)
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, planes: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of the road in each patch, and of the organ in each of `March.planes`."""
        roads = self.boundary(cut_patches(planes, corners))
        boundary = _reassembled(roads.detach().sigmoid(), corners, planes[:, 0].shape)
        return roads, self.closing(torch.cat([planes, boundary[:, None] * 3], 1)) + planes[:, 0]


def patch_corners(masks: Tensor) -> Tensor:
    """The (slice, y, x) corners of patches that are centred along each mask's contour."""
    planes = masks.cpu().numpy()
    edge = np.zeros_like(planes)
    edge[:, 1:] = planes[:, 1:] != planes[:, :-1]
    edge[:, :, 1:] |= planes[:, :, 1:] != planes[:, :, :-1]
    points = np.argwhere(edge)
    squares = np.ravel_multi_index(tuple((points // (1, PATCH_STEP, PATCH_STEP)).T), planes.shape)
    _, first, counts = np.unique(np.sort(squares), return_index=True, return_counts=True)
    centres = points[np.argsort(squares, kind="stable")[first + counts // 2]]
    # Kernels are compiled for each batch size, so some patches repeat to keep the sizes few.
    centres = np.resize(centres, (max(1, -(-len(centres) // 4)) * 4, 3))
    corners = centres - (0, BOUNDARY_PATCH // 2, BOUNDARY_PATCH // 2)
    return torch.from_numpy(corners.clip(0, np.subtract(planes.shape, (1, BOUNDARY_PATCH, BOUNDARY_PATCH))))


def _windows(corners: Tensor) -> list[tuple]:
    return [(z, slice(y, y + BOUNDARY_PATCH), slice(x, x + BOUNDARY_PATCH)) for z, y, x in corners.tolist()]


def cut_patches(planes: Tensor, corners: Tensor) -> Tensor:
    return torch.stack([planes[z, ..., y, x] for z, y, x in _windows(corners)])


def _reassembled(patches: Tensor, corners: Tensor, shape: torch.Size) -> Tensor:
    """The mean of overlapping patches, each trusted most at its centre, smoothed over 3 x 3."""
    taper = torch.hann_window(BOUNDARY_PATCH + 2, periodic=False, device=patches.device)[1:-1]
    trust = taper[:, None] * taper
    total, weight = patches.new_zeros(2, *shape)
    for patch, window in zip(patches, _windows(corners), strict=True):
        total[window].addcmul_(patch, trust)
        weight[window] += trust
    return functional.avg_pool2d(total / weight.clamp_min(0.05), 3, 1, 1)
