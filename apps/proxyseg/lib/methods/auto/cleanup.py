"""Removing stray components, and organs that are not really there."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from proxyseg.lib.imaging.labels import split_labelmap
from proxyseg.lib.imaging.region import EMPTY, Region, starts, widened
from proxyseg.lib.measure.plausibility import USUAL_ML

# An organ needs this much on which the network is sure.
SURE = 0.9
LEAST_SURE_ML = 0.5
# A further piece stays if it is this large against the main one; less where the scan cuts both off.
SECOND_PIECE_SHARE = 0.3
CUT_PIECE_SHARE = 0.02
# It goes all the same if this much of what is around it is one other organ.
EMBEDDED_SHARE = 0.7


def keep_plausible(logits: Tensor, spacing: np.ndarray, slices: slice) -> dict[int, Region]:
    """Where each organ may lie, given (Z, Y, X, classes) logits of which `slices` are in the scan."""
    classes = logits.shape[-1]
    sureness = logits.softmax(-1).amax(-1).numpy()
    scores = logits.numpy().copy()
    winners = scores.argmax(-1).astype(np.uint8)
    # Strays go to their runner-up, so that one inside another organ leaves no hole in it.
    for _ in range(2):
        kept = dict.fromkeys(range(1, classes), EMPTY)
        for value, region in split_labelmap(winners).items():
            kept[value] = _main_pieces(region, winners, sureness, spacing.prod() / 1000, slices)
            strays = region.mask & ~kept[value].within(region.box)
            scores[region.box][strays, value] = -np.inf
            winners[region.box][strays] = scores[region.box][strays].argmax(-1)
            sureness[region.box][strays] = 0
    return {value: _grown(region, winners.shape) for value, region in kept.items()}


def without_specks(regions: dict[str, Region], spacing: np.ndarray) -> dict[str, Region]:
    """Many patients have no gallbladder, and then a speck in its bed is a duct or a scar."""
    speck = regions.get("gallbladder", EMPTY)
    is_speck = 0 < speck.size * spacing.prod() / 1000 < USUAL_ML["gallbladder"][0]
    return regions | {"gallbladder": EMPTY} if is_speck else regions


def cavities(mask: np.ndarray) -> np.ndarray:
    """What an organ wholly encloses, such as a cyst, is part of it."""
    pieces, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return pieces[1:-1, 1:-1, 1:-1] > 1


def _main_pieces(
    region: Region, winners: np.ndarray, sureness: np.ndarray, voxel_ml: float, slices: slice
) -> Region:
    pieces, count = ndimage.label(region.mask)
    sure = np.bincount(pieces[sureness[region.box] > SURE], minlength=count + 1) * voxel_ml
    sure[0] = 0
    main = sure.argmax()
    share = np.full(count + 1, SECOND_PIECE_SHARE)
    z = np.arange(region.box[0].start, region.box[0].stop)
    for end in (pieces[z <= slices.start + 1], pieces[z >= slices.stop - 2]):
        if main in end:
            share[np.unique(end)] = CUT_PIECE_SHARE
    keep = (sure >= share * sure[main]) & (sure >= LEAST_SURE_ML)
    for piece in np.setdiff1d(np.flatnonzero(keep), main):
        keep[piece] = not _is_embedded(Region.of(pieces == piece, region.start), winners)
    return Region.of(keep[pieces], region.start)


def _is_embedded(piece: Region, winners: np.ndarray) -> bool:
    """A second gallbladder in the middle of the liver is a cyst."""
    rim = _grown(piece, winners.shape) - piece
    return np.bincount(winners[rim.box][rim.mask])[1:].max(initial=0) > EMBEDDED_SHARE * rim.size


def _grown(region: Region, shape: tuple[int, ...]) -> Region:
    """With a margin, in which single pixels may still belong to the organ."""
    if not region:
        return region
    box = widened(region.box, 1, shape)
    return Region(starts(box), ndimage.maximum_filter(region.within(box), 3))
