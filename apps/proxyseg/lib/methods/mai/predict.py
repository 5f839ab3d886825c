"""Filling between drawn slices with the boundary and closing networks."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.engine.models import Model
from proxyseg.lib.methods.mai.march import March
from proxyseg.lib.methods.mai.network import CLOSING_PATCH, MaiNetworks, MaiPlan, patch_corners
from proxyseg.lib.methods.mai.view import SURE_MARGIN, Estimate, Stack, View

MARGIN_PIXELS = 8
SLICES_AT_ONCE = 8


@torch.inference_mode()
def estimate_with_mai(model: Model[MaiPlan], stack: Stack) -> Estimate:
    """Each gap is crossed from both ends, and a march counts for less the further it has come.

    An organ wider than the closing network's patch is seen at a coarser scale, whole.
    """
    pixel_mm = max(model.plan.pixel_mm, stack.width_mm.max() / (CLOSING_PATCH - 2 * MARGIN_PIXELS))
    view = View(stack, pixel_mm, (CLOSING_PATCH, CLOSING_PATCH))
    image, masks = view.image(model.plan.window), dict(zip(view.drawn.tolist(), view.masks, strict=True))
    routes = [
        route
        for low, high in pairwise(sorted({0, *masks, len(image) - 1}))
        for route in (np.arange(low, high + 1), np.arange(high, low - 1, -1))
        if route[0] in masks
    ]
    logits, weights = torch.zeros_like(image), torch.zeros(len(image), 1, 1)
    for first in range(0, len(routes), SLICES_AT_ONCE):
        chosen = routes[first : first + SLICES_AT_ONCE]
        marches = [March(image[route], masks[route[0]], masks.get(route[-1])) for route in chosen]
        for route, found in zip(chosen, _run(model.network, marches), strict=True):
            for step, plane in enumerate(found, 1):
                logits[route[step]] += plane.clamp(-SURE_MARGIN, SURE_MARGIN) / step
                weights[route[step]] += 1 / step
    return Estimate(view, logits / weights.clamp_min(1e-6))


def _run(network: MaiNetworks, marches: list[March]) -> list[list[Tensor]]:
    """Each march's logits, slice by slice."""
    found: list[list[Tensor]] = [[] for _ in marches]
    while going := [at for at, march in enumerate(marches) if march.slices_left]:
        planes = torch.stack([marches[at].planes() for at in going])
        organs = network(planes.to(network.steps.device), patch_corners(planes[:, 0] > 0))[1].cpu()
        for at, logits in zip(going, organs, strict=True):
            found[at].append(logits)
            marches[at] = marches[at].advanced(logits)
    return found
