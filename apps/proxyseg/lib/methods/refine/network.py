"""What the refiner sees: an image, a prior mask, and voxels known to be inside or outside."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.engine.unet import FOLD, SUBPIXELS, Architecture, fold

# A view's slices are twice as thick as its pixels are wide, so that folding makes cubes.
ASPECT = np.array((FOLD, 1, 1))
CLICK_REACH_PIXELS = 5
ARCHITECTURE = Architecture(4 * SUBPIXELS, 2, (16, 32, 64, 96), ((2, 2, 2),) * 3)


@dataclass(frozen=True)
class RefinerPlan:
    """Views are trained at every pixel size in `pixel_mm`; `window` applies to CT."""

    window: tuple[float, float] = (-125, 275)
    pixel_mm: tuple[float, float] = (0.8, 3.6)
    patch: tuple[int, int, int] = (32, 64, 64)
    batch: int = 6
    architecture: Architecture = ARCHITECTURE


def network_input(
    image: Tensor, prior: Tensor, inside: Iterable[np.ndarray], outside: Iterable[np.ndarray]
) -> Tensor:
    """Clicks are (z, y, x) positions in the view's voxels."""
    hints = (_nearness(points, image.shape) * 4 for points in (inside, outside))
    return fold(torch.stack([image * 4, prior.float(), *hints])[None])[0]


def _nearness(points: Iterable[np.ndarray], shape: torch.Size) -> Tensor:
    squared = torch.full(shape, torch.inf)
    for point in points:
        z, y, x = (
            ((torch.arange(count) - float(at)) * int(aspect)) ** 2
            for count, at, aspect in zip(shape, point, ASPECT, strict=True)
        )
        squared = torch.minimum(squared, z[:, None, None] + y[:, None] + x)
    return 1 / (1 + squared / CLICK_REACH_PIXELS**2)
