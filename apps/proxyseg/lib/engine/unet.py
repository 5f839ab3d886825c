"""A 3D U-Net shaped for CPUs.

Convolutions at full resolution are what a CPU cannot afford. So each 2 x 2 block of in-plane
pixels is folded into channels, the network runs on that coarser *trunk* grid, and its head
predicts the four pixels of every block separately.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from proxyseg.lib.engine import winograd
from proxyseg.lib.engine.layers import Network

FOLD = 2
SUBPIXELS = FOLD * FOLD


@dataclass(frozen=True)
class Architecture:
    in_channels: int
    classes: int
    widths: tuple[int, ...]
    strides: tuple[tuple[int, int, int], ...]

    @property
    def multiple(self) -> np.ndarray:
        """What an input's (z, y, x) shape must be divisible by, before folding."""
        return np.prod(self.strides, axis=0) * (1, FOLD, FOLD)


def fold(volumes: Tensor) -> Tensor:
    """(B, C, Z, Y, X) to (B, 4C, Z, Y/2, X/2)."""
    batch, _, depth, height, width = volumes.shape
    blocks = volumes.unflatten(4, (-1, FOLD)).unflatten(3, (-1, FOLD))
    last = blocks.permute(0, 2, 3, 5, 1, 4, 6)
    return last.reshape(batch, depth, height // FOLD, width // FOLD, -1).movedim(-1, 1)


def unfold(folded: Tensor) -> Tensor:
    """(4C, Z, Y, X) to (C, Z, 2Y, 2X)."""
    blocks = folded.unflatten(0, (-1, SUBPIXELS)).transpose(1, 2)
    return functional.pixel_shuffle(blocks, FOLD).squeeze(2)


class FastConv3d(nn.Conv3d):
    """Left to itself, torch gives one small crop to a kernel that is far slower than oneDNN's."""

    def forward(self, features: Tensor) -> Tensor:
        if not (features.is_cpu and torch.backends.mkldnn.is_available()) or torch.is_autocast_enabled("cpu"):
            return super().forward(features)
        if max(self.stride) == 1 and winograd.pays(features, self.out_channels):
            return winograd.convolve(features, self.weight, self.bias)
        layout: tuple = self.padding, self.stride, self.dilation, self.groups
        return torch.mkldnn_convolution(features, self.weight, self.bias, *layout)


class Conv(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, stride: tuple = (1, 1, 1)) -> None:
        super().__init__(FastConv3d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm3d(outputs))


class Down(nn.Module):
    """A strided convolution, then residual ones."""

    def __init__(self, inputs: int, outputs: int, stride: tuple, depth: int) -> None:
        super().__init__()
        self.entry = Conv(inputs, outputs, stride=stride)
        self.residuals = nn.ModuleList(Conv(outputs, outputs) for _ in range(depth))

    def forward(self, features: Tensor) -> Tensor:
        features = self.entry(features).relu_()
        for conv in self.residuals:
            features = conv(features).add_(features).relu_()
        return features


class Up(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: tuple) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose3d(inputs, outputs, stride, stride, bias=False)
        self.blend = Conv(outputs, outputs)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        # Its kernels do not overlap, so the transposed convolution is one matrix product.
        weight = self.enlarge.weight.movedim(1, -1)
        blocks = (features.movedim(1, -1) @ weight.flatten(1)).unflatten(-1, weight.shape[1:])
        blocks, fine = blocks.permute(0, 1, 4, 2, 5, 3, 6, 7), skip.movedim(1, -1)
        # Only training needs the skip again.
        summed = fine.reshape(blocks.shape)
        summed = summed + blocks if torch.is_grad_enabled() else summed.add_(blocks)
        del blocks
        return self.blend(summed.reshape(fine.shape).movedim(-1, 1)).relu_()


class UNet(Network):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths, classes = architecture.widths, architecture.classes
        steps = list(zip(pairwise(widths), architecture.strides, strict=True))
        self.stem = Down(architecture.in_channels, widths[0], (1, 1, 1), 0)
        self.down = nn.ModuleList(
            Down(fine, coarse, stride, min(level + 1, 2))
            for level, ((fine, coarse), stride) in enumerate(steps)
        )
        self.up = nn.ModuleList(Up(coarse, fine, stride) for (fine, coarse), stride in steps)
        self.head = nn.Linear(widths[0], classes * SUBPIXELS)
        self.deep_heads = nn.ModuleList(nn.Linear(width, classes) for width in widths[1:-1])
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, folded: Tensor) -> list[Tensor]:
        """Decoder features as (B, Z, Y, X, C), finest first; heads are applied only where needed."""
        skips = [self.stem(folded.contiguous(memory_format=torch.channels_last_3d))]
        for down in self.down:
            skips.append(down(skips[-1]))
        features, levels = skips.pop(), []
        for up in reversed(self.up):
            features = up(features, skips.pop())
            levels.append(features.movedim(1, -1))
        return levels[::-1]

    def features(self, folded: Tensor) -> Tensor:
        """The finest decoder features, (Z, Y, X, C), of one (C, Z, Y, X) input."""
        return self(folded[None].to(self.head.weight))[0][0]

    def logits(self, finest: Tensor) -> Tensor:
        """Trunk features (Z, Y, X, C) to unfolded logits (classes, Z, 2Y, 2X)."""
        scores = apply_head(self.head, finest.flatten(0, 2)).float()
        return unfold(scores.view(-1, *finest.shape[:3]))


def apply_head(head: nn.Module, features: Tensor) -> Tensor:
    """(N, C) to (outputs, N): a softmax over the leading axis is the one that vectorises."""
    return torch.addmm(head.get_parameter("bias")[:, None], head.get_parameter("weight"), features.T)
