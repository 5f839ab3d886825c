"""One structure from clicks: the first picks it, and the others correct it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from proxyseg.lib.imaging.clicks import SPOT_MM, Clicks
from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.imaging.region import EMPTY, Index, Region
from proxyseg.lib.methods.refine.lesion import standing_out
from proxyseg.lib.methods.refine.refiner import CLOSE, MIDDLE, WIDE, Refiner

# A click this near to a mask or a named organ is about it.
NEAR_MM = 10
# A small organ may have been lost in a large one, up to this far from where `auto` put the rest.
LOST_WITHIN_MM = 30
# With this share of an organ in the mask, the user is correcting it, not asking for it.
ALREADY_DRAWN = 0.2
SAME_STRUCTURE = 0.2
SMALL_ML = 20
# One click takes this share of a mask away only if it looks unlike the rest.
LARGE_SHARE = 0.25
ALIKE_WINDOW_SHARE = 0.03


@dataclass(frozen=True)
class Clicked:
    """A canonical region, and the organ that it is if `auto` knows."""

    region: Region
    organ: str | None = None


@dataclass(frozen=True)
class ClickSession:
    """`organs` is what `auto` found. A result depends on nothing but these and the arguments."""

    refiner: Refiner
    organs: Mapping[str, Region]
    clicks: Clicks

    def segment(self, name: str | None = None, current: Region = EMPTY) -> Clicked:
        known = find_name(name, self.organs) if name else None
        if not self.clicks.inside:
            start = Clicked(EMPTY if current else self.organs.get(known or "", EMPTY), known)
        elif self.clicks.inside[0] in current:
            start = Clicked(EMPTY)
        elif name and not known:
            start = Clicked(self._unknown_structure(current))
        else:
            start = self._structure_under_click(known, current)
        corrected = self.corrected(current | start.region)
        return Clicked(self.clicks.obeyed(corrected, self.refiner.scan.lattice), start.organ)

    def _structure_under_click(self, named: str | None, current: Region) -> Clicked:
        click, organs = self.clicks.inside[0], self.organs
        organ = next((name for name, region in organs.items() if click in region), None)
        if named and self._is_near(click, organs[named], NEAR_MM):
            organ = named
        elif named and organ and 5 * organs[named].size < organs[organ].size:
            if not organs[named] or self._is_near(click, organs[named], LOST_WITHIN_MM):
                return Clicked(
                    self._unknown_structure(current) | (EMPTY if current else organs[named]), named
                )
        elif organ is None:
            local = self._unknown_structure(current)
            # `auto` may have missed just this part of what the refiner sees as one structure.
            shared = {
                name: (local & each).size / min(local.size, each.size)
                for name, each in organs.items()
                if each and local
            }
            organ = max(shared, key=shared.__getitem__, default=None)
            if organ is None or shared[organ] <= (0 if organ == named else SAME_STRUCTURE):
                return Clicked(local)
        drawn = (organs[organ] & current).size >= ALREADY_DRAWN * organs[organ].size
        return Clicked(EMPTY if drawn else organs[organ], organ)

    def _unknown_structure(self, current: Region) -> Region:
        """What lies under the first click, without `auto`. Inside an organ, that is not the organ."""
        click = self.clicks.inside[0]
        if self._is_near(click, current, NEAR_MM):
            return EMPTY
        host = next((region for region in self.organs.values() if click in region), EMPTY)
        scan, window, spot = self.refiner.scan, self.refiner.window, self._ball(click, SPOT_MM)
        around = self._ball(click, NEAR_MM)
        if scan.canonical[around.box][around.mask].max() <= window[0]:
            return spot  # in air, the refiner has nothing to go by
        if host and (lesion := standing_out(scan, click, host, window)):
            return lesion | spot
        zooms = (CLOSE, MIDDLE) if host else (CLOSE, MIDDLE, WIDE)
        local, fits = self.refiner.change(EMPTY, click, Clicks((click,), ()), zooms)
        if host and (not fits or (local & host).size > host.size / 2):
            local &= around
        return local | spot

    def corrected(self, start: Region) -> Region:
        """Clients send the two kinds of click as separate lists, so their order is unknown.

        Each kind therefore works on the start by itself, which also lets a new click reuse the
        work done for earlier ones. Clicks that the other kind has undone then act again.
        """
        inside, outside = self.clicks.inside, self.clicks.outside
        grown = shrunk = start
        for count, click in enumerate(inside, 1):
            grown = self._apply(grown, click, Clicks(inside[:count], ()))
        for count, click in enumerate(outside, 1):
            shrunk = self._apply(shrunk, click, Clicks(inside[:1], outside[:count]))
        mask = shrunk | (grown - start)
        undone = [click for click in inside if click in grown] + [
            each for each in outside if each not in shrunk
        ]
        for click in undone:
            mask = self._apply(mask, click, self.clicks)
        return mask

    def _apply(self, mask: Region, click: Index, clicks: Clicks) -> Region:
        adding = click in clicks.inside
        if (click in mask) == adding:
            return mask
        is_small = mask.size * self.refiner.scan.lattice.spacing.prod() < 1000 * SMALL_ML
        changed, _ = self.refiner.change(
            mask, click, clicks, (CLOSE, MIDDLE, WIDE) if is_small else (MIDDLE, WIDE)
        )
        if adding:
            return mask | changed
        if changed.size > LARGE_SHARE * mask.size and self._look_alike(changed, mask - changed):
            changed &= self._ball(click, 2 * NEAR_MM)
        return mask - changed

    def _look_alike(self, *regions: Region) -> bool:
        voxels, (low, high) = self.refiner.scan.canonical, self.refiner.window
        levels = [np.median(voxels[each.box][each.mask]) for each in regions if each]
        return bool(np.ptp(levels) < ALIKE_WINDOW_SHARE * (high - low))

    def _is_near(self, click: Index, region: Region, reach_mm: float) -> bool:
        return bool(region and self._ball(click, reach_mm) & region)

    def _ball(self, click: Index, radius_mm: float) -> Region:
        return self.refiner.scan.lattice.ball(click, radius_mm)
