"""The simulated annotator, as a client sees a scan: clicks are (i, j, k)."""

import numpy as np

from proxyseg.lib.learning import annotator


def first_clicks(truth, grid, count, rng):
    """Anywhere at least a third as deep as the organ's deepest point."""
    depths = annotator.depth(truth, grid.spacing)
    return (rng.choice(np.argwhere(depths >= depths.max() / 3), count) + truth.start)[:, ::-1].tolist()


def annotate(click, first, truth, grid, count, enough=1):
    """Dice after each click. `click` takes the foreground and background so far."""

    def with_ijk(*sides):
        return click(*([list(voxel[::-1]) for voxel in side] for side in sides))

    return annotator.annotate(with_ijk, first[::-1], truth, grid.spacing, count, enough)
