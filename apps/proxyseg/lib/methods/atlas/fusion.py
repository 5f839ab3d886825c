"""The multiscale weighted probabilistic atlas, and the Bayes estimate from it.

Probabilities are (organs + 1, z, y, x), with the background first.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from proxyseg.lib.engine.losses import IGNORE
from proxyseg.lib.methods.atlas.register import Warped, correlation

NEIGHBOURHOOD = (3, 9, 9)
# Squared differences under this are noise.
LEAST_DISTANCE = 0.06**2
PRIOR_BLUR_VOXELS = 1.2
LEVELS, EM_ROUNDS = 64, 5
# Around organs lie fat, muscle, bone and other organs; within one lie vessels and its rim.
BACKGROUND_GAUSSIANS, ORGAN_GAUSSIANS = 5, 2
LEAST_DEVIATION = 0.025


def prior(
    image: np.ndarray, atlases: Sequence[Warped], organs: Sequence[str], rough: dict[str, np.ndarray]
) -> np.ndarray:
    """`rough` are first masks to weigh each atlas's organs by; an organ without one gets the plain vote."""
    weights = [_image_weight(image, each) * _voxel_weights(image, each) for each in atlases]
    maps = np.zeros((len(organs) + 1, *image.shape), np.float32)
    for chances, organ in zip(maps[1:], organs, strict=True):
        voters = [
            (each, weight * (each.atlas.meanings.numpy()[each.labels, value + 1] == 0), each.labels == value)
            for each, weight in zip(atlases, weights, strict=True)
            for value, name in enumerate(each.atlas.organs, 1)
            if name == organ
        ]
        if voters:
            first = rough[organ] if organ in rough else _vote([voter[1:] for voter in voters]) > 0.5
            weighed = [
                (weight * _organ_weight(image, each, mask, first), mask) for each, weight, mask in voters
            ]
            chances[:] = ndimage.gaussian_filter(_vote(weighed), PRIOR_BLUR_VOXELS, truncate=3)
    maps[0] = (1 - maps.sum(0)).clip(1e-3)
    return maps / maps.sum(0)


def posterior(image: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Bayes' rule, with each class's intensities a mixture of Gaussians that EM fits to this scan."""
    near = prior[0] < 0.995
    levels, chances = np.rint(image[near] * (LEVELS - 1)).astype(int), prior[:, near]
    belonging = chances
    for _ in range(EM_ROUNDS):
        densities = [
            _mixture(np.bincount(levels, each, LEVELS), ORGAN_GAUSSIANS if value else BACKGROUND_GAUSSIANS)
            for value, each in enumerate(belonging)
        ]
        joint = np.array(densities, np.float32)[:, levels] * chances
        belonging = joint / joint.sum(0)
    result = prior.copy()
    result[:, near] = belonging
    return ndimage.gaussian_filter(result, (0, 0.7, 0.7, 0.7), truncate=2)


def _vote(votes: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    weights, masks = np.stack(votes, 1)
    return (weights * masks).sum(0) / (weights.sum(0) + 1e-12)


def _image_weight(image: np.ndarray, atlas: Warped) -> float:
    reached = atlas.labels != IGNORE
    return max(0.01, correlation(image[reached], atlas.image[reached]))


def _organ_weight(image: np.ndarray, atlas: Warped, mask: np.ndarray, rough: np.ndarray) -> float:
    either = mask | rough
    jaccard = np.count_nonzero(mask & rough) / max(1, np.count_nonzero(either))
    return (0.05 + jaccard) ** 2 * (1 + correlation(image[either], atlas.image[either])) / 2


def _voxel_weights(image: np.ndarray, atlas: Warped) -> np.ndarray:
    distance = ndimage.uniform_filter(np.square(image - atlas.image), NEIGHBOURHOOD)
    return (LEAST_DISTANCE / (distance + LEAST_DISTANCE)) ** 2 * (atlas.labels != IGNORE)


def _mixture(histogram: np.ndarray, count: int) -> np.ndarray:
    """The density at each level. It is nowhere zero, so that no intensity alone rules an organ out."""
    shares, levels = (histogram + 1e-6) / (histogram + 1e-6).sum(), np.linspace(0, 1, LEVELS)
    means = np.interp((np.arange(count) + 0.5) / count, shares.cumsum(), levels)[:, None]
    deviations, sizes = np.full((count, 1), 0.1), np.full((count, 1), 1 / count)
    for _ in range(10):
        parts = sizes * np.exp(-(((levels - means) / deviations) ** 2) / 2) / deviations + 1e-12
        belonging = parts / parts.sum(0) * shares
        sizes = belonging.sum(1, keepdims=True)
        means = belonging @ levels[:, None] / sizes
        variances = (belonging * (levels - means) ** 2).sum(1, keepdims=True) / sizes
        deviations = np.sqrt(variances).clip(LEAST_DEVIATION)
    return parts.sum(0) / parts.sum() + 0.01 / LEVELS
