"""A structure that differs from the organ around it, as a cyst or a tumour does."""

import numpy as np
from scipy import ndimage

from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Index, Region
from proxyseg.lib.imaging.resample import positive_region, resample
from proxyseg.lib.imaging.volume import Volume

VIEW_VOXELS = 49
VOXEL_MM = (1.0, 2.0, 3.6)
# In standard deviations of the organ's smoothed intensity.
LEAST_CONTRAST = 2.5


def standing_out(scan: Volume, click: Index, host: Region, window: tuple[float, float]) -> Region:
    """What is joined to the click and nearer to its intensity than to the host's; empty if none is."""
    for voxel_mm in VOXEL_MM:
        view = Lattice.around(scan.lattice.spacing * click, (VIEW_VOXELS,) * 3, np.full(3, voxel_mm))
        image = ndimage.gaussian_filter(resample(scan.canonical, scan.lattice, view, window).numpy(), 1)
        within = resample(host.mask, scan.lattice[host.box], view).numpy() > 0.5
        middle = (VIEW_VOXELS // 2,) * 3
        usual = np.median(image[within]) if within.any() else image[middle]
        difference = (image - usual) * np.sign(image[middle] - usual)
        # The lesion itself widens the spread on its own side only.
        opposite = -difference[within & (difference <= 0)]
        if not opposite.size or difference[middle] <= LEAST_CONTRAST * 1.48 * np.median(opposite):
            continue
        level = difference[middle]
        for _ in range(2):
            piece = _piece_at(middle, (difference > level / 2) & within)
            level = np.median(difference[piece]) if piece.any() else level
        fits = np.count_nonzero(piece) == np.count_nonzero(piece[1:-1, 1:-1, 1:-1])
        if piece.any() and fits:
            near = ndimage.binary_dilation(piece := ndimage.binary_fill_holes(piece))
            scores = np.where(ndimage.binary_erosion(piece), level, np.where(near, difference, 0)) - level / 2
            return positive_region(scores, view, scan.lattice)
    return EMPTY


def _piece_at(voxel: Index, mask: np.ndarray) -> np.ndarray:
    """Opening cuts the threads that join it to vessels and to the organ's rim."""
    pieces, _ = ndimage.label(ndimage.binary_opening(mask, iterations=2))
    return (pieces == pieces[voxel]) & (pieces > 0)
