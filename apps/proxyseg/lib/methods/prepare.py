"""Turning a labelled scan into the arrays that training reads."""

import numpy as np
from scipy import ndimage

from proxyseg.lib.engine.cases import Case
from proxyseg.lib.imaging.body import find_body
from proxyseg.lib.imaging.resample import resample, resample_labels
from proxyseg.lib.imaging.volume import Volume

# Usual attenuation without contrast agent.
UNENHANCED_HU = {
    "liver": 56,
    "spleen": 48,
    "kidney_right": 32,
    "kidney_left": 32,
    "pancreas": 40,
    "aorta": 43,
}
OTHER_TISSUE_HU = 45
BONE_HU = 235
MARROW_MM = 25


def prepare_case(
    name: str,
    scan: Volume,
    labels: np.ndarray,
    organs: tuple[str, ...],
    window: tuple[float, float],
    finest_mm: np.ndarray,
) -> Case:
    """`labels` lie on the scan's canonical lattice and number `organs` from 1."""
    source = scan.lattice
    body = find_body(scan, window)
    target = body.lattice.respaced(np.maximum(source.spacing, finest_mm))
    image = resample(scan.canonical, source, target, window).numpy()
    labels = resample_labels(labels, source, target)
    enhancement = np.zeros_like(image)
    if scan.modality == "CT":
        span = window[1] - window[0]
        hu = image * span + window[0]
        enhancement = _enhancement(hu, labels, organs, target.spacing) / span
    return Case(
        name,
        scan.modality,
        tuple(target.spacing.tolist()),
        tuple((body.centre - target.origin).tolist()),
        image.astype(np.float16),
        enhancement.astype(np.float16),
        labels,
    )


def _enhancement(
    hu: np.ndarray, labels: np.ndarray, organs: tuple[str, ...], spacing: np.ndarray
) -> np.ndarray:
    """How much brighter than plain tissue each voxel is, leaving bone and noise as they are."""
    plain = np.full(256, OTHER_TISSUE_HU, np.float32)
    plain[1 : len(organs) + 1] = [UNENHANCED_HU.get(name, OTHER_TISSUE_HU) for name in organs]
    soften = (0, *(0.8 / spacing[1:]))
    smooth = ndimage.gaussian_filter(hu, soften)
    excess = np.maximum(smooth - ndimage.gaussian_filter(plain[labels], 1.5 / spacing), 0)

    bone = _skeleton(hu, labels, spacing).astype(np.float32)
    return excess * (1 - ndimage.gaussian_filter(bone, soften))


def _skeleton(hu: np.ndarray, labels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Large bright pieces outside the organs, with the marrow between them."""
    pieces, _ = ndimage.label((hu > BONE_HU) & ~ndimage.maximum_filter(labels > 0, (1, 3, 3)))
    large = np.bincount(pieces.ravel()) * spacing.prod() > 3000
    large[0] = False
    gap = (1, *np.ceil(MARROW_MM / spacing[1:]).astype(int) | 1)
    closed = ndimage.minimum_filter(ndimage.maximum_filter(large[pieces], gap), gap)
    return ndimage.maximum_filter(closed, (1, 3, 3)) & (labels == 0)
