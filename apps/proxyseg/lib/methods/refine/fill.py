"""A whole structure from its drawn slices, by any estimator."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from proxyseg.lib.imaging.drawing import Drawing, on_slices
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.mai.view import Estimate, Estimator, Stack
from proxyseg.lib.methods.refine.between import agreement

# Past the outermost slice, each step looks twice this far ahead and keeps the nearer half.
STRIDE_MM = 12
FARTHEST_MM = 240
# With this Dice on the outermost slice, `auto` says where the organ ends.
TRUSTED = 0.75


@dataclass
class Filled:
    """With the drawing's axes. `wrong_mm2` is the error to expect on each slice that was filled."""

    drawing: Drawing
    region: Region = EMPTY
    confidence: dict[int, float] = field(default_factory=dict)
    wrong_mm2: dict[int, float] = field(default_factory=dict)

    def add(self, estimate: Estimate, slices: range) -> Region:
        wrong, confidence = estimate.doubt()
        for at in set(slices) - set(self.drawing.slices):
            self.wrong_mm2[at] = float(wrong[at - estimate.view.stack.first]) * estimate.view.pixel_mm**2
            self.confidence[at] = float(confidence[at - estimate.view.stack.first])
        self.region |= (added := on_slices(estimate.region(), slices))
        return added

    def worth_drawing(self, at: int) -> float:
        """The error that drawing a slice would remove: its own, and less up to the next drawn ones."""
        drawn, slices = self.drawing.slices, np.array(list(self.wrong_mm2))
        below = drawn[drawn < at].max(initial=slices.min() - 1)
        above = drawn[drawn > at].min(initial=slices.max() + 1)
        return float(np.interp(slices, (below, at, above), (0, 1, 0)) @ list(self.wrong_mm2.values()))


def fill(scan: Volume, drawing: Drawing, estimator: Estimator, automatic: Region, extend: bool) -> Filled:
    """A single slice always extends. `automatic` is what `auto` found, if it may be used."""
    filled, stack = Filled(drawing), Stack.between(scan, drawing)
    if drawing.has_gaps:
        filled.add(estimator(stack), range(stack.first, stack.last + 1))
    if extend or len(drawing.slices) == 1:
        for end, direction in ((stack.first, -1), (stack.last, 1)):
            outermost = Stack.between(scan, Drawing(drawing.axis, drawing.plane(end), np.array([end])))
            _extend(filled, outermost, direction, estimator, drawing.turned(automatic))
    return filled


def _extend(filled: Filled, stack: Stack, direction: int, estimator: Estimator, automatic: Region) -> None:
    axis, plane, spacing = stack.drawing.axis, stack.drawn, stack.lattice.spacing
    if (score := agreement(automatic, stack)) >= TRUSTED:
        for at in range(stack.first + direction, -1 if direction < 0 else stack.lattice.shape[0], direction):
            if not (plane := on_slices(automatic, [at])):
                break
            filled.confidence[at] = score
            filled.wrong_mm2[at] = 2 * (1 - score) * plane.size * spacing[1:].prod()
            filled.region |= plane
        return
    for at, reached, seen in _strides(stack, direction):
        if not plane:
            break
        ahead = Stack(stack.scan, Drawing(axis, plane, np.array([at])), *sorted((at, seen)))
        added = filled.add(estimator(ahead), range(at + direction, reached + direction, direction))
        plane = on_slices(added, [reached])


def _strides(stack: Stack, direction: int) -> Iterator[tuple[int, int, int]]:
    """Each step's first slice, the last one that it keeps, and the last one that it sees."""
    thickness, last = stack.lattice.spacing[0], stack.lattice.shape[0] - 1
    step = direction * max(2, round(STRIDE_MM / thickness))
    for at in range(stack.first, stack.first + direction * max(1, round(FARTHEST_MM / thickness)), step):
        reached, seen = np.clip((at + step, at + 2 * step), 0, last).tolist()
        if not 0 <= at <= last or reached == at:
            return
        yield at, reached, seen
