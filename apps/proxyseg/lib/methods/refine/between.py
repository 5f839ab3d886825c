"""Filling between drawn slices with the refiner, helped by `auto` where that agrees with the drawing."""

import numpy as np
import torch
from torch import Tensor

from proxyseg.lib.engine.models import Model
from proxyseg.lib.engine.shapes import soften
from proxyseg.lib.imaging.drawing import on_slices
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.measure.overlap import dice
from proxyseg.lib.methods.mai.linear import blend, blend_weights
from proxyseg.lib.methods.mai.view import Estimate, Stack, View
from proxyseg.lib.methods.refine.network import RefinerPlan, drawing_input

# A view has about this many pixels across the drawing, and this margin around it.
PIXELS_ACROSS = 72
PIXEL_MM = (1.3, 2.0)
MARGIN_MM = 24
MOST_VOXELS = 6_000_000
# What `auto`'s vote adds to a logit, by its Dice on the drawn slices.
AGREEMENTS, VOTES = (0.3, 0.9), (0.0, 3.2)
# The vote is void where this share of a square of this size is wrong.
DOUBT_MM, DOUBT_SHARE = 25, 0.3


@torch.inference_mode()
def estimate_with_refiner(model: Model[RefinerPlan], automatic: Region, stack: Stack) -> Estimate:
    """`automatic` is the canonical region that `auto` found for this structure, if any."""
    width, count = stack.width_mm + 2 * MARGIN_MM, len(stack.kept)
    pixel_mm = np.clip(np.sqrt(stack.width_mm.prod()) / PIXELS_ACROSS, *PIXEL_MM)
    pixel_mm = max(pixel_mm, np.sqrt(width.prod() * count / MOST_VOXELS))
    multiple = model.plan.architecture.multiple
    shape = np.ceil((count, *(width / pixel_mm)) / multiple).astype(int) * multiple
    view = View(stack, pixel_mm, tuple(shape[1:].tolist()))

    before = int(shape[0] - count) // 2
    image = view.image(model.plan.window)[(np.arange(shape[0]) - before).clip(0, count - 1)]
    features = model.network.features(drawing_input(image, view.masks, view.drawn + before))
    background, foreground = model.network.logits(features[before : before + count]).cpu()
    logits = foreground - background

    automatic = stack.drawing.turned(automatic)
    if vote := np.interp(agreement(automatic, stack), AGREEMENTS, VOTES):
        cover = view.cover(automatic, stack.kept)
        logits += vote * _trust(cover, view) * (2 * cover - 1)
    return Estimate(view, logits)


def _trust(cover: Tensor, view: View) -> Tensor:
    """`auto` has no say near where it is wrong on the drawn slices to either side."""
    wrong = soften((cover[view.drawn] > 0.5) != view.masks, int(DOUBT_MM / view.pixel_mm) | 1)
    return 1 - blend(blend_weights(view.drawn, len(cover)), (wrong / DOUBT_SHARE).clamp_(0, 1))


def agreement(automatic: Region, stack: Stack) -> float:
    return dice(on_slices(automatic, stack.drawing.slices), stack.drawn) or 0
