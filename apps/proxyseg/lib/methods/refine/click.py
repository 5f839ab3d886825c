"""One structure from clicks: the first picks it, and the others correct it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.imaging.region import EMPTY, Index, Region, starts, widened
from proxyseg.lib.methods.refine.clicks import Clicks
from proxyseg.lib.methods.refine.refiner import CLOSE, MIDDLE, WIDE, Refiner

# A named organ this near to the click is meant, whatever `auto` put under the click itself.
NAMED_REACH_MM = 10
# With this share of an organ in the mask, the user is correcting it, not asking for it.
ALREADY_DRAWN = 0.2
SPOT_MM = 2.5
LOCAL_MM = 10


@dataclass(frozen=True)
class Clicked:
    """A canonical region, and the organ that it is if `auto` knows."""

    region: Region
    organ: str | None


def segment_clicked(
    refiner: Refiner,
    organs: Mapping[str, Region],
    clicks: Clicks,
    name: str | None = None,
    current: Region = EMPTY,
) -> Clicked:
    """`organs` is what `auto` found. The result depends on nothing but the arguments."""
    lattice = refiner.scan.lattice
    known = find_name(name, organs) if name else None
    mask, organ, handled = current, None, None
    if not clicks.inside:
        mask = current or organs.get(known or "", EMPTY)
    elif name and not known:
        if not _ball(clicks.inside[0], LOCAL_MM, lattice) & current:
            handled = clicks.inside[0]
            mask |= _new_structure(refiner, handled, clicks, organs)
    elif clicks.inside[0] not in current:
        organ, start = _first_structure(refiner, organs, clicks, known, current)
        mask |= start
        handled = None if organ or not start else clicks.inside[0]

    # Clients send the two kinds as separate lists, so their order among each other is unknown.
    for adding in (True, False):
        for click in clicks.side(adding):
            if (click in mask) != adding and click != handled:
                changed, _ = refiner.change(mask, click, clicks, (MIDDLE, WIDE))
                mask = mask | changed if adding else mask - changed
    return Clicked(_obeying(mask, clicks, lattice), organ)


def _first_structure(
    refiner: Refiner,
    organs: Mapping[str, Region],
    clicks: Clicks,
    named: str | None,
    current: Region,
) -> tuple[str | None, Region]:
    click, lattice = clicks.inside[0], refiner.scan.lattice
    organ = next((name for name, region in organs.items() if click in region), None)
    if named and _ball(click, NAMED_REACH_MM, lattice) & organs[named]:
        organ = named
    if organ is None:
        if _ball(click, LOCAL_MM, lattice) & current:
            return None, EMPTY
        local, _ = refiner.change(EMPTY, click, clicks, (CLOSE, MIDDLE, WIDE))
        # `auto` may have missed just this part of an organ that the refiner sees as one.
        shared = {
            name: (local & region).size / min(local.size, region.size)
            for name, region in organs.items()
            if region and local
        }
        organ = max(shared, key=shared.__getitem__, default=None)
        if organ is None or shared[organ] < (0.02 if organ == named else 0.2):
            return None, local
    drawn = (organs[organ] & current).size >= ALREADY_DRAWN * organs[organ].size
    return organ, EMPTY if drawn else organs[organ]


def _new_structure(
    refiner: Refiner, click: Index, clicks: Clicks, organs: Mapping[str, Region]
) -> Region:
    """A structure that `auto` does not know. Inside an organ, the organ itself is not the answer."""
    host = next((region for region in organs.values() if click in region), EMPTY)
    local, fits = refiner.change(
        EMPTY, click, clicks, (CLOSE, MIDDLE) if host else (CLOSE, MIDDLE, WIDE)
    )
    if host and (not fits or (local & host).size > host.size / 2):
        return local & _ball(click, LOCAL_MM, refiner.scan.lattice)
    return local


def _obeying(mask: Region, clicks: Clicks, lattice: Lattice) -> Region:
    """Where the network did not do as it was told, a small spot does, and then the voxel itself."""
    for radius in (SPOT_MM, 0):
        mask |= Region.union(
            _ball(click, radius, lattice) for click in clicks.inside if click not in mask
        )
        for click in clicks.outside:
            if click in mask:
                mask -= _ball(click, radius, lattice)
    return mask


def _ball(click: Index, radius_mm: float, lattice: Lattice) -> Region:
    reach = (radius_mm // lattice.spacing).astype(int)
    box = widened(tuple(slice(at, at + 1) for at in click), reach, lattice.shape)
    offsets = (np.moveaxis(np.mgrid[box], 0, -1) - click) * lattice.spacing
    return Region.of(np.linalg.norm(offsets, axis=-1) <= radius_mm, starts(box))
