"""3 x 3 x 3 convolution in under half the multiplications (Lavin and Gray, 2016).

Winograd's F(6, 3) runs across the slices: eight mixtures of eight slices each take one 2D
convolution, and mixtures of the results are six slices of the answer. It is worth it on a CPU in
float32, where a direct convolution is bound by arithmetic. bfloat16 is too coarse for the mixing.
"""

from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

TILE = 6
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
# The point 1 adds to every slice of a tile alike, so its convolution carries the bias.
BIASED = POINTS.index(1)
# Padding, stride, dilation and groups.
LAYOUT = (1, 1), (1, 1), (1, 1), 1
# So many tiles go together as stay in the CPU's cache.
GROUP_VALUES = 1 << 22
# On less than this, the mixing costs more than it saves.
LEAST_CHANNELS, LEAST_PRODUCTS = 16, 2e7

# A volume of the batch, and the tile's first slice.
Tile = tuple[int, int]


def _evaluation(terms: int) -> np.ndarray:
    """Of a polynomial, at the points and at infinity."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


MIX, MIX_KERNEL, UNMIX = (
    torch.tensor(each, dtype=torch.float32)
    for each in (np.linalg.inv(_evaluation(TILE + 2)).T, _evaluation(3), _evaluation(TILE).T.copy())
)


def pays(features: Tensor, outputs: int) -> bool:
    is_large = features.shape[1] >= LEAST_CHANNELS and features.numel() * outputs >= LEAST_PRODUCTS
    return is_large and features.dtype == torch.float32


def convolve(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `conv3d` with a padding of one."""
    return _Convolution.apply(features, weight, bias)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(features, weight)
        return _convolved(features, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (features, weight) = gradients, context.saved_tensors
        wants_features, _, wants_bias = context.needs_input_grad
        return (
            _convolved(gradient, weight.flip(2, 3, 4).transpose(0, 1), None) if wants_features else None,
            _weight_gradient(features, gradient),
            gradient.sum((0, 2, 3, 4)) if wants_bias else None,
        )


def _convolved(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    kernels = torch.einsum("nz,oizyx->noyxi", MIX_KERNEL, weight).contiguous().movedim(-1, 2)
    shape = (len(features), len(weight), *features.shape[2:])
    result = torch.empty(shape, memory_format=torch.channels_last_3d)
    source, target = _slices(features), _slices(result)
    for tiles in _groups(result):
        convolved = [
            torch.mkldnn_convolution(planes, kernel, bias if at == BIASED else None, *LAYOUT)
            for at, (planes, kernel) in enumerate(zip(_mixed(source, tiles, MIX, 1), kernels, strict=True))
        ]
        found = torch.stack([each.movedim(1, -1) for each in convolved]).flatten(2)
        for (volume, first), tile in zip(tiles, found.unbind(1), strict=True):
            slices = target[volume, first : first + TILE]
            torch.mm(UNMIX[: len(slices)], tile, out=slices.flatten(1))
    return result


def _weight_gradient(features: Tensor, gradient: Tensor) -> Tensor:
    kernels = features.new_zeros(len(MIX), gradient.shape[1], features.shape[1], 3, 3)
    source, target = _slices(features), _slices(gradient)
    for tiles in _groups(gradient):
        pairs = _mixed(source, tiles, MIX, 1), _mixed(target, tiles, UNMIX.T, 0)
        for kernel, before, after in zip(kernels, *pairs, strict=True):
            kernel += conv2d_weight(before, kernel.shape, after, padding=1)
    return torch.einsum("nz,noiyx->oizyx", MIX_KERNEL, kernels)


def _slices(features: Tensor) -> Tensor:
    """(B, Z, Y, X, C), which is no copy of a channels-last tensor."""
    return features.movedim(1, -1).contiguous()


def _groups(features: Tensor) -> list[list[Tile]]:
    tiles = list(product(range(len(features)), range(0, features.shape[2], TILE)))
    count = max(1, GROUP_VALUES // (len(MIX) * features[0, :, 0].numel()))
    return [tiles[first : first + count] for first in range(0, len(tiles), count)]


def _mixed(volumes: Tensor, tiles: list[Tile], matrix: Tensor, lead: int) -> Tensor:
    """(mixtures, tiles, C, Y, X), each from the slices that start `lead` before its tile."""
    mixed = volumes.new_empty(len(matrix), len(tiles), *volumes.shape[2:])
    for (volume, first), into in zip(tiles, mixed.flatten(2).unbind(1), strict=True):
        start = first - lead
        slices = volumes[volume, max(0, start) : start + matrix.shape[1]].flatten(1)
        torch.mm(matrix[:, max(0, -start) :][:, : len(slices)], slices, out=into)
    return mixed.movedim(-1, 2)
