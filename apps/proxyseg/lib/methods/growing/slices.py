"""Hierarchical region growing: the key slice first, and then each slice from the one before it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from proxyseg.lib.imaging.region import Box, Index, bounding_box, widened
from proxyseg.lib.methods.growing.proxy import Proxy, proxy_of
from proxyseg.lib.methods.growing.settings import Settings
from proxyseg.lib.methods.growing.tissue import Tissue, without_holes

# The paper's 10 pixels, and its 50 pixels over 10 slices.
LEAST_AREA_MM2 = 6
DRIFT_MM, DRIFT_OVER_MM = 40, 25
REACH_MM = 60
CLOSING_MM = 5


@dataclass(frozen=True)
class Growth:
    """`key` describes the tissue at the seed."""

    image: np.ndarray
    spacing: np.ndarray
    seed: Index
    key: Tissue
    settings: Settings

    def mask(self) -> np.ndarray:
        mask, clicked = np.zeros(self.image.shape, bool), np.zeros(self.image.shape[1:], bool)
        clicked[self.seed[1:]] = True
        mask[self.seed[0]], _ = self._slice(self.seed[0], clicked, [self.key.level], whole=True)
        with ThreadPoolExecutor(2) as pool:
            for planes in pool.map(lambda step: list(self._onwards(mask[self.seed[0]], step)), (-1, 1)):
                for at, plane in planes:
                    mask[at] = plane
        return self._closed(mask, self.spacing) if self.settings.closing else mask

    def _onwards(self, plane: np.ndarray, step: int) -> Iterator[tuple[int, np.ndarray]]:
        settings, levels, centres = self.settings, [self.key.level], []
        recent = max(1, round(DRIFT_OVER_MM / self.spacing[0]))
        for at in range(self.seed[0] + step, -1 if step < 0 else len(self.image), step):
            if not plane.any():
                return
            centres.append(np.argwhere(plane).mean(0) * self.spacing[1:])
            plane, seeds_fit = self._slice(at, plane, levels, whole=not settings.follow_neighbour)
            if settings.stop_at_unlike_seeds and not seeds_fit:
                return
            if plane.sum() * self.spacing[1:].prod() < LEAST_AREA_MM2 * settings.stop_at_small_area + 1e-9:
                return
            drift = np.linalg.norm(np.argwhere(plane).mean(0) * self.spacing[1:] - centres[-recent:], axis=1)
            if settings.stop_at_drift and drift.max() > DRIFT_MM:
                return
            yield at, plane

    def _slice(
        self, at: int, before: np.ndarray, levels: list[float], whole: bool
    ) -> tuple[np.ndarray, bool]:
        """The mask, and whether any seed is in the key range. The global seed's level joins `levels`."""
        box = self._near(before, whole)
        pixels, proxy = self.image[at][box], proxy_of(self.image[at][box], self.spacing[1], self.settings)
        seeds = _seeds(before[box], self.settings.local_seeds)
        starts_from = before[box] if self.settings.follow_neighbour else seeds
        fitting = starts_from & self.key.holds(proxy.image)
        like = self._tissue(pixels, proxy, seeds, levels).holds(proxy.image)
        pieces, _ = ndimage.label(like)
        grown = np.isin(pieces, pieces[starts_from & like])
        plane = np.zeros_like(before)
        plane[box] = self._closed(grown, self.spacing[1:]) if self.settings.closing else grown
        return without_holes(plane, self.spacing) if self.settings.closing else plane, bool(fitting.any())

    def _near(self, before: np.ndarray, whole: bool) -> Box:
        reach = max(before.shape) if whole else round(REACH_MM / self.spacing[1])
        return widened(bounding_box(before) or (), reach, before.shape)

    def _tissue(self, pixels: np.ndarray, proxy: Proxy, seeds: np.ndarray, levels: list[float]) -> Tissue:
        """Global seeds give the interval its centre, and local ones its width."""
        sound = seeds & self.key.holds(proxy.image)
        if not sound.any():
            return Tissue(float(np.mean(levels)), self.key.spread)
        levels.append(float(np.median(proxy.image[sound])))
        local = Tissue.of(pixels[np.isin(proxy.cells, proxy.cells[sound])])
        return Tissue(float(np.mean(levels)), np.clip(local.spread, self.key.spread, 1.5 * self.key.spread))

    @staticmethod
    def _closed(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
        size = np.maximum(3, np.rint(CLOSING_MM / spacing).astype(int) | 1)
        if box := bounding_box(mask):
            box = widened(box, size, mask.shape)
            mask[box] = ndimage.minimum_filter(ndimage.maximum_filter(mask[box], size), size)
        return mask


def _seeds(mask: np.ndarray, local: bool) -> np.ndarray:
    """The mask's centre and, if `local`, those of its upper and lower halves."""
    pixels, seeds = np.argwhere(mask), np.zeros_like(mask)
    for part in (pixels, *(np.array_split(pixels, 2) if local and len(pixels) > 1 else ())):
        seeds[tuple(part[np.square(part - part.mean(0)).sum(1).argmin()])] = True
    return seeds
