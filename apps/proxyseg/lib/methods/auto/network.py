"""What the segmenter sees."""

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.engine.unet import FOLD, fold


def network_input(image: Tensor, origin: np.ndarray, spacing: np.ndarray) -> Tensor:
    """The folded image, and each voxel's in-plane offset from the body's centre.

    Position tells left from right in a patch too small to hold both sides.
    """
    folded = fold(image[None, None])[0].movedim(0, -1) * 4
    depth, height, width, _ = folded.shape
    y, x = (
        (origin[axis] + torch.arange(count) * float(spacing[axis]) * FOLD) / 150
        for axis, count in ((1, height), (2, width))
    )
    position = torch.stack(torch.meshgrid(y, x, indexing="ij"), -1).float()
    return torch.cat([folded, position.expand(depth, -1, -1, -1)], -1).movedim(-1, 0)
