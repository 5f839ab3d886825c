"""Stand-ins for other hospitals' scanners and protocols, made from the scans at hand."""

import numpy as np
from scipy import ndimage

from proxyseg.lib.imaging.volume import Volume


def _blurred(voxels, scan, mm):
    return ndimage.gaussian_filter(voxels, (0, *(mm / scan.grid.spacing[1:])), output=np.float32)


def _noise(scan, hu):
    """Slightly correlated in plane, as CT noise is, and only within the body."""
    noise = _blurred(np.random.default_rng(0).standard_normal(scan.grid.shape, np.float32), scan, 0.5)
    return noise * (hu / noise.std()) * (scan.voxels > scan.voxels.min())


def _with_contrast(scan, share):
    """Keep a share of whatever lies above 45 HU, short of bone, without using the labels."""
    smooth = _blurred(scan.voxels, scan, 1.5)
    return scan.voxels - np.interp(smooth, (45, 230, 270), (0, 185 * (1 - share), 0)).astype(np.float32)


OTHER_HOSPITALS = {
    "softer (1.5 mm blur)": lambda scan: _blurred(scan.voxels, scan, 1.5),
    "sharper (unsharp mask)": lambda scan: 2.2 * scan.voxels - 1.2 * _blurred(scan.voxels, scan, 1.2),
    "noisier (40 HU more)": lambda scan: scan.voxels + _noise(scan, 40),
    "half the contrast": lambda scan: _with_contrast(scan, 0.5),
}
NO_CONTRAST = {"contrast removed": lambda scan: _with_contrast(scan, 0.1)}


def perturbed(scan, change):
    return Volume(change(scan), scan.grid, "CT")
