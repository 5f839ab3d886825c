"""Proxy images: a slice with every superpixel at its mean intensity."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.segmentation import slic

from proxyseg.lib.methods.growing.settings import SLICE_MM2, Settings

# A difference of this many levels counts as much as one superpixel's distance.
COMPACTNESS_LEVELS = 25
GRADIENT_WEIGHT = 0.5
SLIC_ROUNDS = 3


@dataclass(frozen=True)
class Proxy:
    cells: np.ndarray
    image: np.ndarray


def median_filter(planes: np.ndarray) -> np.ndarray:
    """Over 3 x 3 pixels of each slice, by comparisons alone, which is ten times as fast as sorting."""
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge")
    low, middle, high = _sorted(padded[:, :-2], padded[:, 1:-1], padded[:, 2:])
    lows, middles, highs = ((each[..., :-2], each[..., 1:-1], each[..., 2:]) for each in (low, middle, high))
    return _sorted(np.maximum.reduce(lows), _sorted(*middles)[1], np.minimum.reduce(highs))[1]


def _sorted(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, ...]:
    low, high = np.minimum(a, b), np.maximum(a, b)
    return np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)


def proxy_of(plane: np.ndarray, pixel_mm: float, settings: Settings) -> Proxy:
    if not settings.proxy:
        return Proxy(np.arange(plane.size).reshape(plane.shape), plane)
    channels, compactness = [plane], COMPACTNESS_LEVELS
    if settings.gradient_and_position:
        channels.append(GRADIENT_WEIGHT * ndimage.morphological_gradient(plane, 3))
    else:
        # SLIC cannot do without position, but it can all but ignore it.
        compactness //= 10
    features = np.stack(channels, -1)
    count = max(4, round(settings.superpixels * plane.size * pixel_mm**2 / SLICE_MM2))
    # scikit-image scales the features to a range of one.
    cells = slic(
        features, count, compactness / max(1, np.ptp(features)), SLIC_ROUNDS, enforce_connectivity=False
    )
    means = np.bincount(cells.ravel(), plane.ravel()) / np.bincount(cells.ravel()).clip(1)
    return Proxy(cells, means[cells])
