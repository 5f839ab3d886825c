"""Structures beyond the labelled organs, so that networks learn shapes and not just anatomy."""

from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from proxyseg.lib.engine.augment import smooth_noise
from proxyseg.lib.engine.unet import FOLD

# A view's slices are twice as thick as its pixels are wide, so that folding makes cubes.
ASPECT = np.array((FOLD, 1, 1))


@cache
def _positions(shape: tuple[int, ...]) -> Tensor:
    """(3, Z, Y, X) offsets from the view's centre, in pixels."""
    axes = [(torch.arange(count) - count / 2) * int(step) for count, step in zip(shape, ASPECT, strict=True)]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def blob(rng: Generator, shape: tuple[int, ...], centre: np.ndarray, radius: float) -> Tensor:
    """Depth in pixels below the surface of a lumpy ellipsoid around a voxel."""
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    matrix = torch.from_numpy(rotation * np.exp(rng.normal(0, 0.25, (3, 1)))).float()
    offset = torch.from_numpy((centre - np.array(shape) / 2) * ASPECT).float()
    distance = (matrix @ (_positions(shape).flatten(1) - offset[:, None])).square_().sum(0).sqrt_()
    cells = int(np.clip(shape[-1] / radius, 3, 14)) + 1
    lumps = smooth_noise(rng, (1, cells, cells, cells), shape)[0] * rng.uniform(0, 0.25)
    return radius * (1 + lumps) - distance.view(shape)


def tube(rng: Generator, shape: tuple[int, ...], centre: np.ndarray) -> Tensor:
    """Depth in pixels below the surface of a winding tube through a voxel."""
    positions = _positions(shape) + smooth_noise(rng, (3, 4, 4, 4), shape) * rng.uniform(1, 7)
    voxel = np.clip(centre, 0, np.subtract(shape, 1)).astype(int)
    positions -= positions[(slice(None), *(slice(at, at + 1) for at in voxel))].clone()
    rotation = torch.from_numpy(np.linalg.qr(rng.normal(size=(3, 3)))[0]).float()
    along, *across = (rotation @ positions.flatten(1)).view(3, *shape)
    beyond_end = (along.abs() - rng.uniform(10, 50)).clamp_min(0)
    return rng.uniform(2.5, 10) - (across[0] ** 2 + across[1] ** 2 + beyond_end**2).sqrt()


def paint(image: Tensor, depth: Tensor, rng: Generator) -> None:
    """Draw a structure, at times with a rim, that differs enough from its surroundings to be seen."""
    shape, cover = tuple(image.shape), (depth / rng.uniform(0.4, 1.2)).sigmoid()
    around = float((image * cover).sum() / cover.sum().clamp_min(1e-3))
    contrast = rng.choice((-1, 1), p=(0.6, 0.4)) * rng.uniform(0.06, 0.4)
    level = around + contrast if 0.05 < around + contrast < 1.05 else around - contrast
    fill = level + smooth_noise(rng, (1, 10, 14, 14), shape)[0] * abs(contrast) * rng.uniform(0, 0.3)
    fill += grain(image)
    if rng.random() < 0.2:
        fill += (rng.uniform(1.5, 3) - depth).sigmoid() * rng.normal(0, 0.2)
    image.lerp_(fill, cover).clamp_(0, 1)


def paint_bowel(image: Tensor, depth: Tensor, rng: Generator) -> None:
    """Draw tubes that lie in fat, with a wall around pockets of gas, fluid and contrast agent."""
    shape = tuple(image.shape)
    filling, fat = smooth_noise(rng, (2, 7, 9, 9), shape)
    gas = ((filling + rng.uniform(-1.5, 0.5)) * 8).sigmoid()
    lumen = (rng.choice((0.35, 0.45, 0.9)) + 0.05 * filling) * (1 - gas)
    wall = (rng.uniform(1, 3) - depth).mul_(2).sigmoid()
    noise = grain(image)
    image.lerp_(noise + rng.uniform(0.03, 0.15), (depth + 3 * fat + rng.uniform(0, 5)).sigmoid())
    image.lerp_(noise + lumen * (1 - wall) + rng.uniform(0.3, 0.55) * wall, (2 * depth).sigmoid())
    image.clamp_(0, 1)


@cache
def averaging(count: int, width: int) -> Tensor:
    """The matrix of a moving average."""
    near = (torch.arange(count)[:, None] - torch.arange(count)).abs() <= width // 2
    return near / near.sum(1, keepdim=True)


def soften(volume: Tensor, width: int = 3) -> Tensor:
    """Average each slice over a square."""
    rows, columns = (averaging(count, width) for count in volume.shape[1:])
    return rows @ (volume.float() @ columns.T)


def blur(volume: Tensor, reach: int) -> Tensor:
    """Average over a cube that reaches so many slices each way."""
    in_plane = soften(volume, 2 * FOLD * reach + 1)
    return (averaging(len(volume), 2 * reach + 1) @ in_plane.flatten(1)).view(volume.shape)


def grain(image: Tensor) -> Tensor:
    """The scan's own noise, for what is painted over it."""
    return (image - soften(image)).clamp_(-0.04, 0.04)


def like_its_neighbours(image: Tensor, seed: tuple[int, ...], rng: Generator) -> np.ndarray:
    """The piece of even intensity around a voxel: a vessel, a bone, a loop of bowel, a muscle."""
    smooth = soften(image).numpy()
    level = smooth[seed]
    alike = (smooth > level - rng.uniform(0.1, 0.2)) & (smooth < level + rng.uniform(0.15, 0.4))
    pieces, _ = ndimage.label(soften(torch.from_numpy(alike)).numpy() > 0.99)
    piece = torch.from_numpy((pieces == pieces[seed]) & (pieces > 0))
    return (soften(piece) > 0).numpy()
