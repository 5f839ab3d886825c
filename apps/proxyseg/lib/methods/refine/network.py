"""What the refiner sees: an image, a prior mask, and voxels known to be inside or outside."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.engine.shapes import ASPECT
from proxyseg.lib.engine.unet import SUBPIXELS, Architecture, UNet, fold
from proxyseg.lib.methods.mai.linear import blend, blend_weights, interpolate_depth

IMAGE_GAIN = 4
# A click farther than this from the outline is about a separate piece.
FARTHEST_CONCESSION_PIXELS = 20
CLICK_REACH_PIXELS = 5
ARCHITECTURE = Architecture(4 * SUBPIXELS, 2, (16, 32, 64, 96), ((2, 2, 2),) * 3)


@dataclass(frozen=True)
class RefinerPlan:
    """Views are trained at every pixel size in the two ranges; `window` applies to CT."""

    window: tuple[float, float] = (-125, 275)
    pixel_mm: tuple[float, float] = (0.8, 3.6)
    drawing_pixel_mm: tuple[float, float] = (1.1, 2.7)
    patch: tuple[int, int, int] = (32, 64, 64)
    batch: int = 5
    architecture: Architecture = ARCHITECTURE
    case_mm: ClassVar = (2.0, 1.0, 1.0)

    def build(self) -> UNet:
        return UNet(self.architecture)


def click_input(
    image: Tensor, prior: Tensor, inside: Iterable[np.ndarray], outside: Iterable[np.ndarray]
) -> Tensor:
    """Clicks are (z, y, x) positions in the view's voxels."""
    hints = (_nearness(points, image.shape) * 4 for points in (inside, outside))
    return _folded(image, prior, *hints)


def drawing_input(image: Tensor, masks: Tensor, drawn: np.ndarray) -> Tensor:
    """`masks` are the view's slices at `drawn`. Each speaks for those up to the next, ever more faintly."""
    count = len(image)
    distance = (torch.arange(count)[:, None] - torch.from_numpy(drawn)).abs()
    voice = (blend_weights(drawn, count) > 0) * 3 / (1 + distance / 2)
    prior = 0.5 + (interpolate_depth(masks, drawn, count) / 8).tanh() * 1.5
    return _folded(image, prior, blend(voice, masks), blend(voice, ~masks))


def _folded(image: Tensor, prior: Tensor, *hints: Tensor) -> Tensor:
    return fold(torch.stack([image * IMAGE_GAIN, prior.float(), *hints])[None])[0]


def conceding(prior: Tensor, click: np.ndarray, adding: bool) -> Tensor:
    """The prior with the click's side carved out from the click as far as the outline.

    A click deep in an error says that the error is at least that large. Without this the network
    trusts the prior, and makes only a small hole.
    """
    squared = _squared_distances(click, prior.shape)
    to_outline = torch.where(prior == adding, squared, torch.inf).min().sqrt()
    if to_outline > FARTHEST_CONCESSION_PIXELS:
        return prior
    return torch.where(squared <= (to_outline + 1) ** 2, adding, prior)


def _nearness(points: Iterable[np.ndarray], shape: torch.Size) -> Tensor:
    squared = torch.full(shape, torch.inf)
    for point in points:
        squared = torch.minimum(squared, _squared_distances(point, shape))
    return 1 / (1 + squared / CLICK_REACH_PIXELS**2)


def _squared_distances(point: np.ndarray, shape: torch.Size) -> Tensor:
    z, y, x = (
        ((torch.arange(count) - float(at)) * int(aspect)) ** 2
        for count, at, aspect in zip(shape, point, ASPECT, strict=True)
    )
    return z[:, None, None] + y[:, None] + x
