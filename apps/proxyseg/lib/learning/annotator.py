"""A simulated annotator, for judging models and for benchmarks. Points index `truth`'s array."""

from collections.abc import Callable

import numpy as np
from edt import edt

from proxyseg.lib.imaging.region import Index, Region
from proxyseg.lib.measure.overlap import dice

EVERY = 8
Clicker = Callable[[list[Index], list[Index]], Region]


def depth(region: Region, spacing: np.ndarray) -> np.ndarray:
    """Millimetres from the outline, over the region's box."""
    return edt(np.ascontiguousarray(region.mask), spacing, black_border=True)


def correction(mask: Region, truth: Region, spacing: np.ndarray) -> tuple[bool, Index] | None:
    """Whether the deepest point of the error is inside the organ, and that point; None without an error."""
    candidates = []
    for inside, error in ((True, truth - mask), (False, mask - truth)):
        if error:
            depths = depth(error, spacing)
            point = np.add(np.unravel_index(depths.argmax(), depths.shape), error.start)
            candidates.append((depths.max(), inside, tuple(point.tolist())))
    return max(candidates)[1:] if candidates else None


def annotate(
    click: Clicker, first: Index, truth: Region, spacing: np.ndarray, count: int, enough: float = 1
) -> list[float]:
    """Dice after each click, until `count` are made or it is `enough`. `click` takes all those so far."""
    clicks: dict[bool, list[Index]] = {True: [first], False: []}
    scores: list[float] = []
    while True:
        mask = click(clicks[True], clicks[False])
        scores.append(dice(mask, truth) or 0)
        if len(scores) == count or scores[-1] >= enough or not (found := correction(mask, truth, spacing)):
            return scores
        clicks[found[0]].append(found[1])


def drawn_slices(truth: Region) -> np.ndarray:
    """Every eighth, from the organ's second."""
    return np.arange(truth.box[0].start + 1, truth.box[0].stop, EVERY)


def between(drawn: np.ndarray) -> np.ndarray:
    return np.setdiff1d(np.arange(drawn[0], drawn[-1]), drawn)
