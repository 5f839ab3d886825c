"""Made-up mistakes, and the clicks that a user would answer them with."""

from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine import shapes
from proxyseg.lib.engine.augment import pick, smooth_noise
from proxyseg.lib.engine.structures import LEAST_VOXELS

Prompted = tuple[Tensor, Tensor, list[np.ndarray]]


def from_nothing(truth: Tensor, rng: Generator) -> Prompted:
    """The prior, the target and the clicks of a structure's first click."""
    clicks = pick(_depth(truth, 3) ** 4 * _centrality(truth.shape), rng, 1)
    if rng.random() < 0.15:
        clicks += pick(_depth(truth, 2) ** 4, rng, int(rng.integers(1, 3)))
    return torch.zeros_like(truth), truth, clicks


def from_mistake(image: Tensor, truth: Tensor, rng: Generator) -> Prompted:
    """The target keeps every flaw but the clicked one: a correction must leave the rest alone."""
    wobble = smooth_noise(rng, (1, 8, 8, 8), tuple(truth.shape))[0] * rng.uniform(0, 0.3)
    target = shapes.soften(truth, 5) + wobble.clamp_(-0.45, 0.45) > 0.5
    outline = shapes.soften(truth) * shapes.soften(~truth)
    clicked = _mistake(image, truth, outline * _centrality(truth.shape), rng)
    near = shapes.soften(clicked, 5) > 0.01
    if rng.random() < 0.35 and not ((ignored := _mistake(image, truth, outline, rng)) & near).any():
        target = torch.where(ignored, ~truth, target)
    prior, target = torch.where(clicked, ~truth, target), torch.where(near, truth, target)
    clicks = correcting_click(clicked, rng)
    return prior, target, clicks and clicks + earlier_clicks(prior, target, rng)


def correcting_click(error: Tensor, rng: Generator) -> list[np.ndarray]:
    return pick(_depth(error, 2) ** 8, rng, 1) if error.sum() > LEAST_VOXELS else []


def earlier_clicks(prior: Tensor, target: Tensor, rng: Generator) -> list[np.ndarray]:
    """Those that the mask already obeys: a first one deep inside, and others near the outline."""
    clicks = pick(_depth(prior & target, 3) ** 3, rng, 1) if rng.random() < 0.65 else []
    if rng.random() < 0.4:
        blurred = shapes.soften(target, 9)
        clicks += pick(blurred * (1 - blurred) * (prior == target), rng, int(rng.integers(1, 4)))
    return clicks


def _mistake(image: Tensor, truth: Tensor, where: Tensor, rng: Generator) -> Tensor:
    """A stretch of outline that is off, a missed part, or a leak into the tissue beside it."""
    spot = next(iter(pick(where, rng, 1)), np.array(truth.shape) // 2)
    lump = shapes.blob(rng, tuple(truth.shape), spot, np.exp(rng.uniform(1.8, 3.8))) > 0
    if rng.random() < 0.15:
        blurred = shapes.soften(truth, int(rng.choice((5, 7, 9))))
        return lump & ((blurred > rng.choice((0.1, 0.9))) != truth)
    if rng.random() < 0.42:
        return lump & truth
    if rng.random() < 0.8:
        # A leak spreads through one tissue, which need not be the organ's usual one: gas, say.
        spreading = truth if rng.random() < 0.5 or not (lump & ~truth).any() else lump & ~truth
        unlike = (shapes.soften(image) - image[spreading].median()).abs()
        lump &= shapes.soften(unlike < rng.uniform(0.1, 0.35)) > 0.5
    return lump & ~truth


@cache
def _centrality(shape: torch.Size) -> Tensor:
    z, y, x = (torch.linspace(-1, 1, count) ** 2 for count in shape)
    return 1 / (1 + 8 * (z[:, None, None] + y[:, None] + x)) ** 4


def _depth(mask: Tensor, reach: int) -> Tensor:
    """A cheap stand-in for distance from the outline: high where all that is around is mask."""
    return shapes.blur(mask, reach) * mask
