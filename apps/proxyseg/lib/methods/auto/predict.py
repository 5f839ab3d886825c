"""Every known organ in one pass over the body."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from proxyseg.lib.engine.models import Model
from proxyseg.lib.engine.unet import FOLD, SUBPIXELS
from proxyseg.lib.imaging.body import find_body
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Box, Region, bounding_box, widened
from proxyseg.lib.imaging.resample import positive_region, resample
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.auto.cleanup import cavities, keep_plausible, without_specks
from proxyseg.lib.methods.auto.network import network_input
from proxyseg.lib.methods.auto.plan import Plan

# Longer scans run in overlapping slabs, to bound memory.
SLAB_VOXELS = 2_400_000
SLAB_OVERLAP = 24
# Clipping the lead over the runner-up makes it interpolate as a probability does.
SURE_MARGIN = 4.0


@torch.inference_mode()
def segment_organs(scan: Volume, model: Model[Plan]) -> dict[str, Region]:
    """Canonical regions, in the plan's order; an organ that is not in the scan is empty."""
    plan = model.plan
    features, lattice = _look(scan, model)
    regions = dict.fromkeys(plan.organs, EMPTY)
    occupied = bounding_box(_block_logits(model, features).argmax(-1).byte().numpy())
    if occupied is None:
        return regions
    box = widened(occupied, 3, features.shape[:3])
    features, lattice = features[box], lattice[_unfolded(box)]
    block_mm = lattice.spacing * (1, FOLD, FOLD)
    inside_scan = lattice.box_of(scan.lattice)[0]
    allowed = keep_plausible(_block_logits(model, features), block_mm, inside_scan)
    found = {name: value for value, name in enumerate(plan.organs, 1) if allowed[value]}
    with ThreadPoolExecutor(2) as pool:
        outlines = pool.map(
            partial(_outline, model, features, allowed, lattice, scan.lattice), found.values()
        )
        regions |= zip(found, outlines, strict=True)
    return without_specks(regions, scan.lattice.spacing)


@torch.inference_mode()
def doubt(scan: Volume, model: Model[Plan]) -> float:
    """The share of an organ that the network expects to have wrong, on average over those it finds."""
    sureness, winners = _block_logits(model, _look(scan, model)[0]).softmax(-1).flatten(0, 2).max(-1)
    sizes = winners.bincount(minlength=2)[1:]
    wrong = winners.bincount(1 - sureness, 2)[1:]
    return float((wrong / sizes)[sizes > 0].mean()) if sizes.any() else 0.0


def _look(scan: Volume, model: Model[Plan]) -> tuple[Tensor, Lattice]:
    plan, window = model.plan, scan.window(model.plan.window)
    body = find_body(scan, window)
    lattice = body.lattice.respaced(np.array(plan.spacing), plan.architecture.multiple)
    image = resample(scan.canonical, scan.lattice, lattice, window)
    return _features(model, network_input(image, lattice.origin - body.centre, lattice.spacing)), lattice


def _features(model: Model[Plan], inputs: Tensor) -> Tensor:
    depth, multiple = inputs.shape[1], int(model.plan.architecture.multiple[0])
    slabs = -(-inputs[0].numel() // SLAB_VOXELS)
    if slabs == 1:
        return model.network.features(inputs)
    step, overlap = (-(-size // multiple) * multiple for size in (-(-depth // slabs), SLAB_OVERLAP))
    features = model.network.head.weight.new_empty(*inputs.shape[1:], model.network.head.in_features)
    for first in range(0, depth, step):
        start = max(0, first - overlap)
        slab = model.network.features(inputs[:, start : first + step + overlap])
        features[first : first + step] = slab[first - start :][:step]
    return features


def _block_logits(model: Model[Plan], features: Tensor) -> Tensor:
    """(Z, Y, X, classes) on the trunk grid: the mean over each block's pixels."""
    head = model.network.head
    weight, bias = (part.unflatten(0, (-1, SUBPIXELS)).mean(1) for part in (head.weight, head.bias))
    return functional.linear(features, weight, bias).float().cpu()


@torch.inference_mode()
def _outline(
    model: Model[Plan],
    features: Tensor,
    allowed: dict[int, Region],
    lattice: Lattice,
    scan: Lattice,
    value: int,
) -> Region:
    """Enlarge one organ's lead over every rival, inside its own box."""
    box = widened(allowed[value].box, 1, features.shape[:3])
    logits = model.network.logits(features[box]).cpu()
    rival, claimed = logits[0], torch.zeros(logits.shape[1:], dtype=torch.bool)
    for other, region in allowed.items():
        if region and other != value:
            there = _pixels(region, box)
            rival, claimed = torch.where(there, torch.maximum(rival, logits[other]), rival), claimed | there
    margin = torch.where(_pixels(allowed[value], box), logits[value] - rival, -SURE_MARGIN)
    margin[torch.from_numpy(cavities(margin.numpy() > 0)) & ~claimed] = SURE_MARGIN
    return positive_region(margin.clamp_(-SURE_MARGIN, SURE_MARGIN), lattice[_unfolded(box)], scan)


def _pixels(blocks: Region, box: Box) -> Tensor:
    return torch.from_numpy(blocks.within(box).repeat(FOLD, 1).repeat(FOLD, 2))


def _unfolded(box: Box) -> Box:
    return (box[0], *(slice(side.start * FOLD, side.stop * FOLD) for side in box[1:]))
