"""Cutting off what growth has leaked into: it joins the organ by a neck, or looks a little different."""

import numpy as np
from edt import edt
from scipy import ndimage
from skimage.segmentation import watershed

from proxyseg.lib.imaging.region import Index, around, bounding_box
from proxyseg.lib.methods.growing.tissue import Tissue

# Anything thinner than twice this, or than this share of the structure, is left to the edge step.
CORE_MM, CORE_SHARE = 4.0, 0.45
# A lobe stays if its neck is this wide against the lobe itself, and against the seed's.
NECK_SHARE, LEAST_NECK_SHARE = 0.7, 0.15
LEVEL_SPREADS = 1.5
LEAST_PURITY = 0.75
SEED_REACH_MM = 8


def organ_core(
    grown: np.ndarray, image: np.ndarray, spacing: np.ndarray, seed: Index, tissue: Tissue
) -> tuple[np.ndarray, float]:
    """The inner part of the lobes that belong with the seed's, and how far inside it lies, in mm."""
    depth = edt(grown, spacing, parallel=2)
    near = around(seed, (SEED_REACH_MM // spacing).astype(int), grown.shape)
    inset = min(CORE_MM, CORE_SHARE * float(depth[near].max()))
    pieces, _ = ndimage.label(depth > inset)
    core = (pieces == pieces[near].flat[depth[near].argmax()]) & (pieces > 0)
    if box := bounding_box(core):
        start = np.zeros_like(core)
        start[near].flat[depth[near].argmax()] = True
        smooth = ndimage.gaussian_filter(depth[box], 2 / spacing, truncate=2)
        core[box] = _own_lobes(core[box], smooth, image[box], start[box], tissue)
    return core, inset


def _own_lobes(
    core: np.ndarray, depth: np.ndarray, image: np.ndarray, start: np.ndarray, tissue: Tissue
) -> np.ndarray:
    depth = depth * core
    peaks, count = ndimage.label((ndimage.maximum_filter(depth, (3, 5, 5)) == depth) & core)
    lobes = watershed(-depth, peaks, mask=core)
    members, widths, necks = lobes[core], np.zeros(count + 1), np.zeros((count + 1, count + 1))
    widths[peaks[peaks > 0]] = depth[peaks > 0]
    sizes = np.bincount(members, minlength=count + 1).clip(1)
    levels, purities = (
        np.bincount(members, each, count + 1) / sizes for each in (image[core], tissue.holds(image[core]))
    )
    for axis in range(3):
        along = np.moveaxis(lobes, axis, 0)
        meeting = (along[1:] != along[:-1]) & (along[1:] > 0) & (along[:-1] > 0)
        np.maximum.at(
            necks, (along[1:][meeting], along[:-1][meeting]), np.moveaxis(depth, axis, 0)[1:][meeting]
        )
    necks, first = np.maximum(necks, necks.T), int(lobes[start][0])
    joined = (necks > NECK_SHARE * np.minimum.outer(widths, widths)) & (
        necks > LEAST_NECK_SHARE * widths[first]
    )
    joined &= np.abs(np.subtract.outer(levels, levels)) < LEVEL_SPREADS * tissue.spread
    joined &= purities > LEAST_PURITY * purities[first]
    kept = np.arange(count + 1) == first
    while (more := joined[kept].any(0) & ~kept).any():
        kept |= more
    return kept[lobes]
