"""What every reader demands of a header, and does to raw voxels."""

import math
import struct
import warnings
from itertools import product

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.geometry import Grid

MAX_VOXELS = 600_000_000
PLAUSIBLE_SPAN_MM = (2, 3000)
# The libraries report a damaged header with any of these.
DAMAGE = (
    ValueError,
    AttributeError,
    LookupError,
    TypeError,
    ArithmeticError,
    EOFError,
    NotImplementedError,
    struct.error,
)


def check_voxel_count(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"The image has {' x '.join(map(str, shape))} voxels, past the limit of "
            f"{MAX_VOXELS:,}. Crop it or use thicker slices."
        )


def check_size(size: tuple[int, ...], colour: bool = False) -> tuple[int, ...]:
    """A header's (i, j, k, ...) size as an array's shape, if it is one 3D grey-scale image."""
    if colour:
        raise colour_image()
    if len(size) < 3:
        raise flat_image()
    if (volumes := math.prod(size[3:])) != 1:
        raise InputError(
            f"The image has a time or channel axis, with {volumes} volumes. Save the one to use "
            "as a file of its own."
        )
    if min(size) < 1:
        raise InputError("The header gives an image without voxels, so the file is corrupt.")
    check_voxel_count(size[:3])
    return size[2::-1]


def colour_image() -> InputError:
    return InputError("This is a colour or vector image. Export the grey-scale CT or MR volume.")


def flat_image() -> InputError:
    return InputError("This is a single 2D image. Give the whole 3D scan.")


def check_span(grid: Grid) -> Grid:
    span = (grid.spacing * grid.shape).max()
    low, high = PLAUSIBLE_SPAN_MM
    if not low <= span <= high:
        raise InputError(
            f"By its header the image spans {span:g} mm, outside {low} to {high} mm. "
            "Correct its voxel size or unit."
        )
    return grid


def truncated() -> InputError:
    return InputError("The file is truncated or corrupt. Copy or export it again.")


def rescale(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """Real values, as 16-bit integers where those hold them exactly."""
    if slope == 1 and intercept == 0:
        return stored
    if stored.dtype.kind in "iu" and slope == 1 and float(intercept).is_integer():
        low, high = (int(value) + intercept for value in (stored.min(), stored.max()))
        if low >= -(2**15) and high < 2**15 and abs(intercept) < 2**15:
            return stored.astype(np.int16, copy=False) + np.int16(intercept)
    values = stored.astype(np.float32)
    values *= slope
    values += intercept
    return values


def fill_missing(voxels: np.ndarray) -> None:
    """Replace NaN and infinity in place: by the median around it, or by the lowest value."""
    if voxels.dtype.kind != "f":
        return
    damaged = [k for k, plane in enumerate(voxels) if not np.isfinite(plane).all()]
    if not damaged:
        return
    lowest = min(plane.min(initial=np.inf, where=np.isfinite(plane)) for plane in voxels)
    if not np.isfinite(lowest):
        raise InputError("Every voxel is NaN or infinite. Export the scan again.")
    for plane in (voxels[k] for k in damaged):
        missing = ~np.isfinite(plane)
        plane[missing] = np.nan
        # A large share is padding, not dropouts.
        if missing.mean() < 0.05:
            padded, (rows, columns) = np.pad(plane, 1, "edge"), np.nonzero(missing)
            around = [padded[rows + down, columns + along] for down, along in product(range(3), repeat=2)]
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                plane[missing] = np.nanmedian(around, 0)
        plane[np.isnan(plane)] = lowest
