"""Running the refiner around a click, zooming out until the change fits in the view."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock

import numpy as np
import torch
from cachetools import LRUCache
from edt import edt
from scipy import ndimage
from torch import Tensor

from proxyseg.lib.engine.models import Model
from proxyseg.lib.engine.shapes import ASPECT, soften
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Box, Index, Region, starts
from proxyseg.lib.imaging.resample import positive_region, resample
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.refine.network import RefinerPlan, click_input, conceding

MEMORY_BYTES = 12 << 20
SURE_MARGIN = 4.0
# A click with less than this share of a lump's depth is on its fringe, and changes only so far.
FRINGE_SHARE, FRINGE_MM = 0.6, 15


@dataclass(frozen=True)
class Zoom:
    pixel_mm: float
    shape: tuple[int, int, int]


CLOSE, MIDDLE, WIDE = Zoom(1.0, (32, 64, 64)), Zoom(1.7, (40, 80, 80)), Zoom(3.0, (48, 96, 96))


class Refiner:
    """One scan's refiner. Clients resend every click, so it remembers what it has worked out."""

    def __init__(self, scan: Volume, model: Model[RefinerPlan]) -> None:
        self.scan, self.model = scan, model
        self.window = scan.window(model.plan.window)
        self._memory: LRUCache = LRUCache(MEMORY_BYTES, lambda found: found[0].mask.size + 1000)
        self._lock = Lock()

    def change(
        self, mask: Region, click: Index, clicks: Clicks, zooms: tuple[Zoom, ...]
    ) -> tuple[Region, bool]:
        """The voxels that the click moves to its side, and whether they fit in the last view."""
        for zoom in zooms:
            view = Lattice.around(self.scan.lattice.spacing * click, zoom.shape, zoom.pixel_mm * ASPECT)
            changed, fits = self._remembered(mask, click, clicks, view, last=zoom is zooms[-1])
            if fits:
                break
        return changed, fits

    def _remembered(
        self, mask: Region, click: Index, clicks: Clicks, view: Lattice, last: bool
    ) -> tuple[Region, bool]:
        seen = Region.of(mask.within(box := self.scan.lattice.box_of(view, view.spacing)), starts(box))
        inside, outside = (list(self._in_view(each, view)) for each in (clicks.inside, clicks.outside))
        digest = hashlib.sha1(np.packbits(seen.mask).data, usedforsecurity=False).digest()
        points = (np.array(each).tobytes() for each in (inside, outside))
        key = (click, view.shape, last, *points, seen.start, seen.mask.shape, digest)
        with self._lock:
            if key in self._memory:
                return self._memory[key]
        found = self._predict(seen, click in clicks.inside, inside, outside, view, last)
        with self._lock:
            if found[0].mask.size < MEMORY_BYTES / 2:
                self._memory[key] = found
        return found

    def _in_view(self, voxels: tuple[Index, ...], view: Lattice) -> Iterator[np.ndarray]:
        for voxel in voxels:
            position = (voxel * self.scan.lattice.spacing - view.origin) / view.spacing
            if (position > -1).all() and (position < view.shape).all():
                yield position

    @torch.inference_mode()
    def _predict(
        self,
        mask: Region,
        adding: bool,
        inside: list[np.ndarray],
        outside: list[np.ndarray],
        view: Lattice,
        last: bool,
    ) -> tuple[Region, bool]:
        source = self.scan.lattice
        image = resample(self.scan.canonical, source, view, self.window)
        prior = resample(mask.mask, source[mask.box], view) > 0.5
        conceded = conceding(prior, (np.array(view.shape) - 1) / 2, adding)
        features = self.model.network.features(click_input(image, soften(conceded), inside, outside))
        background, foreground = self.model.network.logits(features).cpu()
        margin = (foreground - background if adding else background - foreground).clamp_(
            -SURE_MARGIN, SURE_MARGIN
        )

        lump = _central_piece((margin > 0) & (prior != adding))
        if mask:
            lump = _about_the_click(lump, view)
        fits = np.count_nonzero(lump) - np.count_nonzero(lump[1:-1, 1:-1, 1:-1]) < 20
        if not (fits or last):
            return EMPTY, False
        near = torch.from_numpy(ndimage.maximum_filter(lump, (3, 5, 5)))
        return positive_region(torch.where(near, margin, -SURE_MARGIN), view, source), fits


def _central_piece(changed: Tensor) -> np.ndarray:
    """The lump of change at the view's centre, without the slivers along the outline that join it."""
    centre = _centre(changed.shape)
    for candidate in (soften(changed) > 0.7, changed):
        pieces, _ = ndimage.label(candidate.numpy())
        if pieces[centre].any():
            return pieces == np.bincount(pieces[centre].ravel())[1:].argmax() + 1
    return np.zeros(changed.shape, bool)


def _about_the_click(lump: np.ndarray, view: Lattice) -> np.ndarray:
    """People click in the thick of an error. On the fringe of a large lump, they meant the fringe alone."""
    depths = edt(lump, view.spacing, black_border=True)
    if depths[_centre(lump.shape)].max() >= FRINGE_SHARE * depths.max():
        return lump
    return lump & view.ball(view.voxel_at(view.centre), FRINGE_MM).dense(lump.shape)


def _centre(shape: tuple[int, ...]) -> Box:
    return tuple(
        slice(count // 2 - reach, count // 2 + reach) for count, reach in zip(shape, (1, 2, 2), strict=True)
    )
