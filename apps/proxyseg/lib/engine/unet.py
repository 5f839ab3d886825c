"""A 3D U-Net shaped for CPUs.

Convolutions at full resolution are what a CPU cannot afford. So each 2 x 2 block of in-plane
pixels is folded into channels, the network runs on that coarser *trunk* grid, and its head
predicts the four pixels of every block separately.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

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


class Conv(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: tuple = (1, 1, 1)) -> None:
        super().__init__(
            nn.Conv3d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm3d(outputs)
        )

    def fuse(self) -> None:
        conv, norm = cast(tuple[nn.Conv3d, nn.BatchNorm3d], tuple(self))
        self[0], self[1] = Fused(fuse_conv_bn_eval(conv, norm)), nn.Identity()


class Fused(nn.Module):
    """A convolution that always uses oneDNN; for one small crop torch picks a far slower kernel."""

    def __init__(self, conv: nn.Conv3d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, features: Tensor) -> Tensor:
        conv = self.conv
        if not (features.is_cpu and torch.backends.mkldnn.is_available()):
            return conv(features)
        layout: tuple = conv.padding, conv.stride, conv.dilation, conv.groups
        return torch.mkldnn_convolution(features, conv.weight, conv.bias, *layout)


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
        return self.blend(self.enlarge(features).add_(skip)).relu_()


class UNet(nn.Module):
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

    def fused(self) -> "UNet":
        """Fold batch norm into the convolutions, in place, for inference."""
        for module in list(self.eval().modules()):
            if isinstance(module, Conv):
                module.fuse()
        return self.requires_grad_(False).to(memory_format=torch.channels_last_3d)


def apply_head(head: nn.Module, features: Tensor) -> Tensor:
    """(N, C) to (outputs, N): a softmax over the leading axis is the one that vectorises."""
    return torch.addmm(head.get_parameter("bias")[:, None], head.get_parameter("weight"), features.T)
