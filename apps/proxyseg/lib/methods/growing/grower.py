"""Proxy-bridged region growing on a whole scan, from clicks."""

from operator import attrgetter
from threading import Lock

import numpy as np
from cachetools import LRUCache, cachedmethod
from edt import edt
from scipy import ndimage
from skimage.segmentation import watershed

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.body import find_body
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Index, Region, widened
from proxyseg.lib.imaging.resample import positive_region, resample
from proxyseg.lib.imaging.volume import SOFT_TISSUE, Volume
from proxyseg.lib.methods.growing.outline import outline
from proxyseg.lib.methods.growing.proxy import median_filter
from proxyseg.lib.methods.growing.settings import Settings
from proxyseg.lib.methods.growing.tissue import WINDOW

FINEST_MM = (2.5, 1.8, 1.8)
REACH_MM = 160
LARGEST_ML = 5000
# Whatever spans this share of the body, both ways, is air, fat or the wall, and not one structure.
FLOODED_SHARE = 0.93
# A negative click takes a lobe up to this share of the mask, and else only its own surroundings.
LARGEST_LOBE, SURROUNDINGS_MM = 0.35, 20


class Grower:
    """Clients resend every click, so it remembers what grew from each."""

    def __init__(self, scan: Volume) -> None:
        self.scan, self.body = scan, find_body(scan, scan.window(SOFT_TISSUE)).lattice
        self._grown: LRUCache = LRUCache(8)
        self._lock = Lock()

    def segment(self, clicks: Clicks, settings: Settings, current: Region = EMPTY) -> Region:
        mask = current
        for click in clicks.inside:
            if click not in mask:
                mask |= self.grow(click, settings)
        for click in clicks.outside:
            if click in mask:
                mask -= self._lobe(mask, click, clicks.inside)
        return clicks.obeyed(mask, self.scan.lattice)

    @cachedmethod(attrgetter("_grown"), lock=attrgetter("_lock"))
    def grow(self, click: Index, settings: Settings) -> Region:
        source = self.scan.lattice
        at = source.position(click)
        if (np.abs(at - self.body.centre) > self.body.extent / 2).any():
            raise InputError("The click lies outside the body. Click inside the structure.")
        view = self.body.respaced(np.maximum(source.spacing, FINEST_MM))
        view = view[(view.near(view.voxel_at(at), REACH_MM)[0], *(slice(0, n) for n in view.shape[1:]))]
        scores = outline(self._levels(view, click), view.spacing, view.voxel_at(at), settings)
        found = Region.of(scores > 0)
        spans = np.greater(found.mask.shape[1:], np.multiply(view.shape[1:], FLOODED_SHARE))
        if spans.all() or found.size * view.spacing.prod() > 1000 * LARGEST_ML:
            raise InputError(
                "Growth from this click floods the body, as it does in air, fat or muscle. "
                "Click near the middle of an organ."
            )
        return positive_region(scores, view, source)

    def _levels(self, view: Lattice, click: Index) -> np.ndarray:
        """Windowed and denoised. For lung or bone the window moves to the click."""
        scan, width = self.scan, WINDOW[1] - WINDOW[0]
        low, high = scan.window(WINDOW)
        level = float(np.median(scan.canonical[scan.lattice.near(click, 3)]))
        if scan.modality == "CT" and not low < level < high:
            low, high = level - width / 2, level + width / 2
        image = resample(scan.canonical, scan.lattice, view, (low, high)).numpy() * width
        return ndimage.gaussian_filter(median_filter(image), (0, 0.5, 0.5))

    def _lobe(self, mask: Region, click: Index, inside: tuple[Index, ...]) -> Region:
        """The part of the mask that lies past a neck, on the negative click's side."""
        source = self.scan.lattice
        view = source[widened(mask.box, 2, source.shape)].respaced(np.maximum(source.spacing, 3))
        coarse = resample(mask.mask, source[mask.box], view).numpy() > 0.3
        depth, markers = edt(coarse, view.spacing), np.zeros(view.shape, np.int32)
        markers.flat[depth.argmax()] = 1
        for value, voxels in ((1, inside), (2, [click])):
            for voxel in voxels:
                markers[view.voxel_at(source.position(voxel))] = value
        sides = watershed(-depth, markers, mask=coarse)
        lobe = mask & positive_region(np.where(sides == 1, -1.0, 1.0) * (sides > 0), view, source)
        return lobe if lobe.size < LARGEST_LOBE * mask.size else lobe & source.ball(click, SURROUNDINGS_MM)
