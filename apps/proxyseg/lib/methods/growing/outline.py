"""From a seed to a structure's outline, within one view."""

import numpy as np
from edt import edt
from scipy import ndimage

from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import Box, Index, around, bounding_box, starts, widened
from proxyseg.lib.imaging.resample import resample
from proxyseg.lib.methods.growing.necks import organ_core
from proxyseg.lib.methods.growing.settings import Settings
from proxyseg.lib.methods.growing.slices import Growth
from proxyseg.lib.methods.growing.tissue import Tissue, without_holes

SAMPLE_MM = 14
# Past the core's own inset, pixels join if they are alike; nearer, if they are partly so.
ALIKE_MM, PARTLY_MM, PARTLY_LEVELS = 5, 3, 35
PASSES, REGROWTH_MM, SHADING_MM = 2, 40, 15
SMOOTHING_MM = 2


def tissue_at(image: np.ndarray, spacing: np.ndarray, seed: Index) -> Tissue:
    """From a block around the seed or, if the structure is too small to fill that, the part like the seed."""
    close = Tissue.of(image[around(seed, np.array((0, 2, 2)), image.shape)])
    nearby = image[around(seed, (SAMPLE_MM // spacing).astype(int), image.shape)]
    return Tissue.of(nearby[close.holds(nearby, 3 * close.spread)])


def outline(image: np.ndarray, spacing: np.ndarray, seed: Index, settings: Settings) -> np.ndarray:
    """Scores that are positive inside the structure."""
    tissue, inset = tissue_at(image, spacing, seed), 0.0
    core = Growth(image, spacing, seed, tissue, settings).mask()
    core[seed] = True
    for number in range(1 + PASSES * settings.follow_shading if settings.cut_necks else 0):
        box = _around(core, REGROWTH_MM * bool(number), spacing)
        if number:
            image = image.copy()
            image[box] -= _shading(image[box] - tissue.level, core[box], spacing)
            tissue = Tissue.of(image[box][core[box]])
        # Superpixels swallow the thin fat between organs, which single pixels still show.
        like = without_holes(tissue.holds(image[box]) & (core[box] | bool(number)), spacing)
        found, depth = organ_core(
            like, image[box], spacing, tuple(np.subtract(seed, starts(box)).tolist()), tissue
        )
        if not found.any():
            break
        core[box], inset = found, depth
    return _with_edge(image, spacing, core, inset, settings.pixel_edge)


def _around(mask: np.ndarray, margin_mm: float, spacing: np.ndarray) -> Box:
    return widened(bounding_box(mask) or (), 1 + (margin_mm // spacing).astype(int), mask.shape)


def _shading(image: np.ndarray, core: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The slow change across the structure, as fat, perfusion or a coil cause it, carried a little beyond."""
    fine = Lattice(image.shape, spacing, np.zeros(3))
    coarse = fine.respaced(np.full(3, SHADING_MM / 2))
    total, weight = (
        ndimage.gaussian_filter(resample(each, fine, coarse), 2) for each in (image * core, core)
    )
    return resample(total / (weight + 1e-3), coarse, fine).numpy()


def _with_edge(
    image: np.ndarray, spacing: np.ndarray, core: np.ndarray, inset: float, by_pixels: bool
) -> np.ndarray:
    scores, box = np.full(image.shape, -0.5, np.float32), _around(core, 12, spacing)
    image, beyond = image[box], edt(~core[box], spacing, parallel=2) - inset
    mask = beyond <= 0
    if by_pixels:
        tissue = Tissue.of(image[core[box]])
        mask |= (beyond <= ALIKE_MM) & tissue.holds(image)
        mask |= (beyond <= PARTLY_MM) & tissue.holds(image, PARTLY_LEVELS)
        mask = ndimage.gaussian_filter(
            without_holes(mask, spacing).astype(np.float32), SMOOTHING_MM / spacing, truncate=2
        )
    scores[box] = mask - 0.45
    return scores
