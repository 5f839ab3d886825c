"""What a structure looks like. Levels are HU on CT; other scans are scaled to the same range."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

WINDOW = (-240.0, 360.0)
# The paper's alpha: an interval reaches this many standard deviations to either side.
ALPHA = 2.4
# Even a smooth organ varies by this much from place to place.
LEAST_SPREAD = 4.0
LARGEST_HOLE_MM2 = 600


@dataclass(frozen=True)
class Tissue:
    level: float
    spread: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Tissue":
        """By medians, so that vessels and edges do not count."""
        level = np.median(values)
        return cls(float(level), float(np.hypot(1.48 * np.median(np.abs(values - level)), LEAST_SPREAD)))

    def holds(self, image: np.ndarray, slack: float = 0) -> np.ndarray:
        return np.abs(image - self.level) <= ALPHA * self.spread + slack


def without_holes(masks: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Fill what each slice's mask encloses, up to the size of a vessel or a small lesion."""
    in_plane = np.zeros((3,) * masks.ndim, bool)
    in_plane[(1,) * (masks.ndim - 2)] = ndimage.generate_binary_structure(2, 1)
    holes, _ = ndimage.label(~masks, in_plane)
    small = np.bincount(holes.ravel()) * spacing[1:].prod() < LARGEST_HOLE_MM2
    for rim in (holes[..., [0, -1]], holes[..., [0, -1], :]):
        small[rim] = False
    return masks | small[holes]
