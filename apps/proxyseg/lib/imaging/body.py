"""Finding the patient in a scan."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import bounding_box
from proxyseg.lib.imaging.volume import Volume

SAMPLE_MM = 5
MARGIN_MM = 8
# Above this share of the window lie muscle and organs; below it fat, lung and air.
TISSUE_LEVEL = 0.18


@dataclass(frozen=True)
class Body:
    """The part of a canonical scan within the body wall, and its centre of mass in mm."""

    lattice: Lattice
    centre: np.ndarray


def find_body(scan: Volume, window: tuple[float, float]) -> Body:
    """Where there is no tissue at all, the body is the whole scan."""
    whole = scan.lattice
    steps = np.maximum(1, np.rint(SAMPLE_MM / whole.spacing)).astype(int)
    sample = scan.canonical[tuple(slice(None, None, step) for step in steps)]
    tissue = sample > window[0] + TISSUE_LEVEL * (window[1] - window[0])
    # Opening in plane removes the couch, skin and cables.
    tissue = ndimage.binary_opening(tissue, np.ones((1, 3, 3), bool))
    pieces, _ = ndimage.label(tissue)
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    tissue &= (sizes >= sizes.max() / 20)[pieces]
    box = bounding_box(tissue)
    if box is None:
        return Body(whole, whole.centre)
    coarse = Lattice(sample.shape, whole.spacing * steps, whole.origin)
    crop = (slice(0, whole.shape[0]), *whole.box_of(coarse[box], MARGIN_MM)[1:])
    return Body(whole[crop], np.argwhere(tissue).mean(0) * coarse.spacing)


def axial_view(scan: Volume, body: Body, shape: tuple[int, ...], spacing: tuple[float, ...]) -> Lattice:
    """Slices of that shape, centred on the body, from one end of the scan to the other."""
    count = int(np.ceil(scan.lattice.extent[0] / spacing[0] - 1e-6))
    return Lattice.around(np.r_[scan.lattice.centre[0], body.centre[1:]], (count, *shape), np.array(spacing))
