"""A simulated annotator."""

import numpy as np
from edt import edt

from proxyseg.lib.measure.overlap import dice


def depth(region, grid):
    """Millimetres from the outline, over the region's box."""
    return edt(np.ascontiguousarray(region.mask), grid.spacing, black_border=True)


def first_clicks(truth, grid, count, rng):
    """(i, j, k) anywhere at least a third as deep as the organ's deepest point."""
    depths = depth(truth, grid)
    return (rng.choice(np.argwhere(depths >= depths.max() / 3), count) + truth.start)[:, ::-1].tolist()


def correction(mask, truth, grid):
    """The deepest point of the error, and whether it is inside the organ; None if there is no error."""
    candidates = []
    for inside, error in ((True, truth - mask), (False, mask - truth)):
        if error:
            depths = depth(error, grid)
            point = np.add(np.unravel_index(depths.argmax(), depths.shape), error.start)
            candidates.append((depths.max(), inside, point[::-1].tolist()))
    return max(candidates)[1:] if candidates else None


def annotate(click, first, truth, grid, count):
    """Dice after each of `count` clicks. `click` takes the foreground and background so far."""
    clicks, scores = {True: [first], False: []}, []
    for number in range(1, count + 1):
        mask = click(clicks[True], clicks[False])
        scores.append(dice(mask, truth))
        if number < count and (found := correction(mask, truth, grid)):
            clicks[found[0]].append(found[1])
    return scores
