"""Filling between drawn slices with the boundary and closing networks."""

import torch

from proxyseg.lib.engine.models import Model
from proxyseg.lib.methods.mai.network import CLOSING_PATCH, MaiPlan, patch_corners
from proxyseg.lib.methods.mai.view import Estimate, Stack, View

MARGIN_PIXELS = 8
SLICES_AT_ONCE = 4
# The closing network sees only the boundary, which says nothing of pixels deeper within it than this.
REACH_PIXELS = 14


@torch.inference_mode()
def estimate_with_mai(model: Model[MaiPlan], stack: Stack) -> Estimate:
    """An organ wider than the closing network's patch is seen at a coarser scale, whole."""
    pixel_mm = max(model.plan.pixel_mm, stack.width_mm.max() / (CLOSING_PATCH - 2 * MARGIN_PIXELS))
    view = View(stack, pixel_mm, (CLOSING_PATCH, CLOSING_PATCH))
    image, depth = view.image(model.plan.window), view.linear_depth()
    logits = (depth - REACH_PIXELS).clamp_min(0)
    undrawn = torch.tensor([at for at in range(len(depth)) if at not in view.drawn], dtype=torch.long)
    device = model.network.steps.device
    for chosen in undrawn.split(SLICES_AT_ONCE) if len(undrawn) else ():
        masks = depth[chosen] > 0
        organ = model.network(image[chosen].to(device), masks.to(device), patch_corners(masks))[1].cpu()
        logits[chosen] += torch.where(masks.any(2, True).any(1, True), organ, depth[chosen])
    return Estimate(view, logits)
