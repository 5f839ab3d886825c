"""Rough strokes that say inside and outside, beside the drawn slices."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.drawing import Drawing, occupied_slices, on_slices
from proxyseg.lib.imaging.region import EMPTY, Index, Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.mai.view import Stack, estimate_linearly

MOST_STROKES = 6


@dataclass(frozen=True)
class Scribbles:
    """Canonical regions."""

    inside: Region = EMPTY
    outside: Region = EMPTY

    def __bool__(self) -> bool:
        return bool(self.inside or self.outside)

    def as_clicks(self, mask: Region = EMPTY) -> Clicks:
        """One in each stroke that the mask does not yet obey."""
        return Clicks(_stroke_centres(self.inside - mask), _stroke_centres(self.outside & mask))

    def completing(self, drawing: Drawing, scan: Volume) -> Drawing:
        """A scribble over most of the structure on a slice draws that slice, or marks it as empty."""
        if not self:
            return drawing
        stack = Stack.between(scan, drawing)
        expected = estimate_linearly(stack).region()
        for side in (self.inside, self.outside):
            strokes = drawing.turned(side)
            for at in np.setdiff1d(occupied_slices(strokes), drawing.slices):
                outline = on_slices(expected, [np.clip(at, stack.first, stack.last)])
                outline = Region((int(at), *outline.start[1:]), outline.mask)
                if 2 * (outline & strokes).size > outline.size > 0:
                    drawing = drawing.with_slices([at])
        inside = drawing.turned(self.inside)
        return drawing.with_slices([], on_slices(inside, drawing.slices))

    def in_their_gaps(self, corrected: Region, original: Region, drawing: Drawing) -> Region:
        """A stroke says nothing beyond the drawn slices on either side of it."""
        corrected, original = drawing.turned(corrected), drawing.turned(original)
        stroked = np.setdiff1d(occupied_slices(drawing.turned(self.inside | self.outside)), drawing.slices)
        slices = occupied_slices(corrected | original)
        near = np.isin(drawing.slices.searchsorted(slices), drawing.slices.searchsorted(stroked))
        return drawing.turned(on_slices(corrected, slices[near]) | on_slices(original, slices[~near]))


def _stroke_centres(strokes: Region) -> tuple[Index, ...]:
    """A voxel of each, the largest strokes first."""
    if not strokes:
        return ()
    pieces, _ = ndimage.label(strokes.mask, np.ones((3, 3, 3)))
    centres = []
    for piece in np.argsort(-np.bincount(pieces[strokes.mask])[1:], kind="stable")[:MOST_STROKES] + 1:
        voxels = np.argwhere(pieces == piece)
        centre = voxels[np.square(voxels - voxels.mean(0)).sum(1).argmin()]
        centres.append(tuple((centre + strokes.start).tolist()))
    return tuple(centres)
