"""The part of a scan around a drawing, as networks that fill between its slices see it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.imaging.drawing import Drawing, axis_first, on_slices
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.resample import positive_region, resample
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.mai.linear import blend, blend_weights, interpolate_depth

# A wide gap of thin slices is thinned out to this many, within these lengths of a step.
SLICES_PER_GAP = 9
SHORTEST_STEP_MM, LONGEST_STEP_MM = 1.5, 6
SURE_MARGIN = 6.0


@dataclass(frozen=True)
class Stack:
    """A scan with a drawing's axis first, and the slices `first` to `last` that are to be filled."""

    scan: Volume
    drawing: Drawing
    first: int
    last: int

    @classmethod
    def between(cls, scan: Volume, drawing: Drawing) -> "Stack":
        return cls(scan, drawing, int(drawing.slices[0]), int(drawing.slices[-1]))

    @cached_property
    def lattice(self) -> Lattice:
        order, lattice = list(axis_first(self.drawing.axis)), self.scan.lattice
        return Lattice(tuple(np.take(lattice.shape, order).tolist()), lattice.spacing[order], np.zeros(3))

    @cached_property
    def drawn(self) -> Region:
        return on_slices(self.drawing.region, self.drawing.slices)

    @property
    def width_mm(self) -> np.ndarray:
        """Of all that is drawn, in plane."""
        return self.lattice[self.drawn.box].extent[1:]

    @cached_property
    def kept(self) -> np.ndarray:
        """The slices that a network sees; the drawn ones are among them."""
        kept, thickness = [np.array([self.first])], self.lattice.spacing[0]
        for low, high in pairwise(np.union1d(self.drawing.slices, (self.first, self.last))):
            fewest, most = np.ceil((high - low) * thickness / np.array((LONGEST_STEP_MM, SHORTEST_STEP_MM)))
            steps = max(2, int(np.clip(SLICES_PER_GAP, fewest, most)))
            kept.append(np.linspace(low, high, steps + 1).round().astype(int))
        return np.unique(np.concatenate(kept))


@dataclass(frozen=True)
class View:
    """A stack's kept slices, resampled in plane to `shape` pixels around the drawing."""

    stack: Stack
    pixel_mm: float
    shape: tuple[int, ...]

    @cached_property
    def lattice(self) -> Lattice:
        """Over every slice from the first to the last."""
        stack = self.stack
        around = stack.lattice[(slice(stack.first, stack.last + 1), *stack.drawn.box[1:])]
        spacing = np.array((around.spacing[0], self.pixel_mm, self.pixel_mm))
        return Lattice.around(around.centre, (around.shape[0], *self.shape), spacing)

    @property
    def drawn(self) -> np.ndarray:
        """Where the drawn slices are among the kept ones."""
        return np.searchsorted(self.stack.kept, self.stack.drawing.slices)

    @cached_property
    def masks(self) -> Tensor:
        """Of the drawn slices. An outline smaller than a pixel keeps one."""
        cover = self.cover(self.stack.drawn, self.stack.drawing.slices)
        return cover > (cover.amax((1, 2), keepdim=True) * 0.9).clamp(1e-3, 0.5)

    def image(self, ct_window: tuple[float, float]) -> Tensor:
        scan, box = self.stack.scan, self.stack.lattice.box_of(self.lattice, self.pixel_mm)
        voxels = scan.canonical.transpose(axis_first(self.stack.drawing.axis))[:, box[1], box[2]]
        return self._resampled(voxels[self.stack.kept], box, scan.window(ct_window))

    def cover(self, region: Region, slices: np.ndarray) -> Tensor:
        """How much of each pixel of those slices a region covers."""
        box = self.stack.lattice.box_of(self.lattice, self.pixel_mm)
        planes = [region.within((slice(at, at + 1), *box[1:])) for at in slices]
        return self._resampled(np.concatenate(planes), box)

    def _resampled(self, planes: np.ndarray, box: tuple, window: tuple[float, float] | None = None) -> Tensor:
        source = self.stack.lattice[(slice(0, len(planes)), *box[1:])]
        target = Lattice((len(planes), *self.shape), self.lattice.spacing, self.lattice.origin * (0, 1, 1))
        return resample(planes, source, target, window)

    def linear_depth(self) -> Tensor:
        return interpolate_depth(self.masks, self.drawn, len(self.stack.kept))


@dataclass(frozen=True)
class Estimate:
    """`logits` say, for each pixel of a view's kept slices, whether it is inside."""

    view: View
    logits: Tensor

    @cached_property
    def margins(self) -> Tensor:
        """For every slice from the first to the last."""
        view, logits = self.view, self.logits.clamp(-SURE_MARGIN, SURE_MARGIN)
        logits[view.drawn] = torch.where(view.masks, 1.0, -1.0) * SURE_MARGIN
        return blend(blend_weights(view.stack.kept - view.stack.first, view.lattice.shape[0]), logits)

    def region(self) -> Region:
        return positive_region(self.margins, self.view.lattice, self.view.stack.lattice)

    def doubt(self) -> tuple[np.ndarray, np.ndarray]:
        """Each slice's expected count of wrong pixels, and its expected Dice."""
        wrong = ((-self.margins.abs()).sigmoid() * (self.margins.abs() < SURE_MARGIN - 1e-3)).sum((1, 2))
        inside = (self.margins > 0).sum((1, 2))
        return wrong.numpy(), (1 - wrong / (2 * inside + wrong).clamp_min(1)).numpy()


Estimator = Callable[[Stack], Estimate]


def estimate_linearly(stack: Stack) -> Estimate:
    """Without a look at the image."""
    pixel_mm = max(1.0, stack.width_mm.max() / 200)
    view = View(stack, pixel_mm, tuple(np.ceil(stack.width_mm / pixel_mm + 4).astype(int).tolist()))
    return Estimate(view, view.linear_depth())
