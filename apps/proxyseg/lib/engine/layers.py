"""Convolution with batch norm, and the folding of the two for inference."""

from itertools import pairwise
from typing import Self

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Convolution = nn.Conv2d | nn.ConvTranspose2d | nn.Conv3d


def normalised(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True)]


def conv_block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(*normalised(nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)))


class Network(nn.Module):
    def fused(self) -> Self:
        """Fold batch norm into the convolutions, in place, for inference."""
        for chain in [each for each in self.eval().modules() if isinstance(each, nn.Sequential)]:
            for at, (conv, norm) in enumerate(pairwise(list(chain))):
                if isinstance(conv, Convolution) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                    chain[at] = fuse_conv_bn_eval(conv, norm, isinstance(conv, nn.ConvTranspose2d))
                    chain[at + 1] = nn.Identity()
        return self.requires_grad_(False)
