"""Linear interpolation between drawn slices, from which every method of filling starts."""

import numpy as np
import torch
from edt import edt
from numpy.random import Generator
from torch import Tensor

# How far from an outline a slice without one counts as being.
BLANK_DEPTH_PIXELS = 10
LEAST_CAP_PIXELS = 3
# How much an outline shrinks with each slice past the outermost drawn one.
TAPER_PIXELS = 1.5


def signed_depth(mask: np.ndarray) -> np.ndarray:
    """Pixels from one slice's outline: positive inside, and negative outside."""
    if mask.all() or not mask.any():
        return np.where(mask, BLANK_DEPTH_PIXELS, -BLANK_DEPTH_PIXELS).astype(np.float32)
    inside, outside = (edt(side) for side in (mask, ~mask))
    return np.where(mask, inside - 0.5, 0.5 - outside).astype(np.float32)


def blend_weights(known: np.ndarray, count: int) -> Tensor:
    """The (count, known) matrix that blends the slices at `known` into all, repeating the ends."""
    columns = [np.interp(np.arange(count), known, row) for row in np.eye(len(known))]
    return torch.from_numpy(np.stack(columns, 1)).float()


def blend(weights: Tensor, planes: Tensor) -> Tensor:
    return torch.tensordot(weights, planes.float(), 1)


def interpolate_depth(masks: Tensor, drawn: np.ndarray, count: int) -> Tensor:
    """The signed depth in each of `count` slices, given the masks of those at `drawn`."""
    depths = torch.from_numpy(np.stack([signed_depth(mask) for mask in masks.numpy()]))
    # Unless distances outside are capped, a small outline erases a large one that lies beside it.
    cap = (depths.amax((1, 2), keepdim=True) / 2).clamp_min(LEAST_CAP_PIXELS)
    depths = depths.maximum(-cap).where(masks.any(2, True).any(1, True), depths)
    slices = torch.arange(count)
    beyond = (slices - slices.clamp(drawn[0], drawn[-1])).abs()
    return blend(blend_weights(drawn, count), depths) - TAPER_PIXELS * beyond[:, None, None]


def choose_drawn(truth: Tensor, rng: Generator) -> np.ndarray:
    """The slices that a person might draw: mostly near every eighth, at times one past the end."""
    present = np.flatnonzero(truth.flatten(1).any(1))
    usual = rng.random() < 0.7
    gaps = rng.integers(7, 10, len(truth)) if usual else rng.integers(1, 12, len(truth))
    drawn = present[0] + rng.integers(0, min(3, len(present))) + np.r_[0, gaps.cumsum()]
    drawn = drawn[drawn <= present[-1]]
    if present[-1] - drawn[-1] > 3 or len(drawn) == 1:
        drawn = np.r_[drawn, present[-1] - rng.integers(0, 2)]
    if rng.random() < 0.12:
        drawn = np.r_[drawn[1:-1], present[0] - rng.integers(1, 4), present[-1] + rng.integers(1, 4)]
    return np.unique(drawn.clip(0, len(truth) - 1))
