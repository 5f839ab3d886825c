"""The multiscale weighted probabilistic atlas, and the Bayes estimate from it.

Probabilities are (organs + 1, z, y, x), with the background first.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.linalg import sqrtm

from proxyseg.lib.engine.losses import IGNORE
from proxyseg.lib.imaging.region import bounding_box, box_shape, starts, widened
from proxyseg.lib.methods.atlas.register import Warped, correlation

NEIGHBOURHOOD = (3, 9, 9)
# Squared differences under this are noise.
LEAST_DISTANCE = 0.06**2
PRIOR_BLUR_VOXELS, MARGIN_VOXELS = (2, 3, 3), 9
LEAST_VOXELS = 50
SMOOTHING_VOXELS = (0.3, 1, 1)
LEVELS, EM_ROUNDS = 64, 5
# Around organs lie fat, muscle, bone and other organs.
BACKGROUND_GAUSSIANS, ORGAN_GAUSSIANS = 5, 1
LEAST_DEVIATION = 0.025


def prior(
    image: np.ndarray, atlases: Sequence[Warped], organs: Sequence[str], rough: dict[str, np.ndarray]
) -> np.ndarray:
    """`rough` are first masks to weigh each atlas's organs by; an organ without one gets the plain vote."""
    maps = np.zeros((len(organs) + 1, *image.shape), np.float32)
    for chances, organ in zip(maps[1:], organs, strict=True):
        holders = [
            (each, list(each.atlas.organs).index(organ) + 1) for each in atlases if organ in each.atlas.organs
        ]
        if organ in rough:
            holders = [(_fitted(each, value, rough[organ]), value) for each, value in holders]
        if box := bounding_box(
            sum((each.labels == value for each, value in holders), np.zeros(image.shape, np.uint8))
        ):
            box = widened(box, MARGIN_VOXELS, image.shape)
            cropped = [(each[box], value, _image_weight(image, each)) for each, value in holders]
            votes = _organ_votes(image[box], cropped, rough[organ][box] if organ in rough else None)
            chances[box] = ndimage.gaussian_filter(votes, PRIOR_BLUR_VOXELS, truncate=3)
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
    return ndimage.gaussian_filter(result, (0, *SMOOTHING_VOXELS), truncate=2)


def _organ_votes(
    image: np.ndarray, holders: list[tuple[Warped, int, float]], rough: np.ndarray | None
) -> np.ndarray:
    masks = [each.labels == value for each, value, _ in holders]
    # Beyond its contours, an atlas that is partly drawn knows nothing.
    weights = [
        weight * _voxel_weights(image, each) * (each.atlas.meanings.numpy()[each.labels, value + 1] == 0)
        for each, value, weight in holders
    ]
    first = _vote(weights, masks) > 0.5 if rough is None else rough
    organ_weights = [
        _organ_weight(image, each, mask, first) for (each, *_), mask in zip(holders, masks, strict=True)
    ]
    return _vote([a * b for a, b in zip(weights, organ_weights, strict=True)], masks)


def _fitted(atlas: Warped, value: int, rough: np.ndarray) -> Warped:
    """With one organ moved and stretched to the rough mask's centre and extent."""
    ours, theirs = np.argwhere(rough), np.argwhere(atlas.labels == value)
    if min(len(ours), len(theirs)) < LEAST_VOXELS:
        return atlas
    roots = [sqrtm(np.cov(points.T) + np.eye(3)).real for points in (ours, theirs)]
    matrix = roots[1] @ np.linalg.inv(roots[0])
    box = widened(bounding_box(rough) or (), 2 * MARGIN_VOXELS, rough.shape)
    offset = theirs.mean(0) + matrix @ (starts(box) - ours.mean(0))
    image, labels = atlas.image.copy(), np.where(atlas.labels == value, 0, atlas.labels)
    image[box] = ndimage.affine_transform(atlas.image, matrix, offset, box_shape(box), order=1)
    labels[box] = ndimage.affine_transform(atlas.labels, matrix, offset, box_shape(box), order=0, cval=IGNORE)
    return Warped(atlas.atlas, image, labels)


def _vote(weights: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
    return np.multiply(weights, masks).sum(0) / (np.sum(weights, 0) + 1e-12)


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
