"""Organs from FCN-DecNet, from atlases, or from the mean of the two."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.losses import IGNORE
from proxyseg.lib.engine.models import Model
from proxyseg.lib.imaging.body import axial_view, find_body
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Region, bounding_box, enclosing
from proxyseg.lib.imaging.resample import positive_region, resample
from proxyseg.lib.imaging.volume import SOFT_TISSUE, Volume
from proxyseg.lib.methods.atlas import fusion
from proxyseg.lib.methods.atlas.network import NEIGHBOUR_MM, DecNetPlan
from proxyseg.lib.methods.atlas.register import Match, Picture, Warped, register, search
from proxyseg.lib.methods.prepare import Lesson, prepare_case

logger = logging.getLogger(__name__)

ATLAS_MM, FUSION_MM = (3.0, 2.5, 2.5), (3.0, 1.7, 1.7)
MOST_ATLASES = 5
# Unless the best atlas is this alike, the scan shows another part of the body. The rest may be less so.
LEAST_BEST_SIMILARITY, LEAST_SIMILARITY = 0.4, 0.3
SLICES_AT_ONCE = 8
LEAST_SURE_ML, SECOND_PIECE_SHARE = 3, 0.3


@dataclass(frozen=True)
class Chances:
    """`maps` are the probabilities of the background and then of each organ. `atlases` had a vote."""

    organs: tuple[str, ...]
    maps: np.ndarray
    lattice: Lattice
    atlases: int = 0

    def onto(self, lattice: Lattice) -> np.ndarray:
        """The organs' maps."""
        return np.stack([resample(each, self.lattice, lattice).numpy() for each in self.maps[1:]])

    def regions(self, scan: Lattice) -> dict[str, Region]:
        """Each organ's main pieces."""
        winners, regions = self.maps.argmax(0), dict.fromkeys(self.organs, EMPTY)
        for value, organ in enumerate(self.organs, 1):
            if box := bounding_box(winners == value):
                box = self.lattice.box_of(self.lattice[box], 2 * self.lattice.spacing)
                maps = self.maps[:, *box]
                lead = maps[value] - np.delete(maps, value, 0).max(0)
                pieces, count = ndimage.label(lead > 0)
                sure = (
                    np.bincount(pieces[lead > 0.3], minlength=count + 1) * self.lattice.spacing.prod() / 1000
                )
                strays = sure < max(LEAST_SURE_ML, SECOND_PIECE_SHARE * sure.max())
                lead[strays[pieces] & (pieces > 0)] = -1
                regions[organ] = positive_region(lead, self.lattice[box], scan)
        return regions


def prepare_atlas(lesson: Lesson) -> Case:
    return prepare_case(lesson, tuple(lesson.organs), SOFT_TISSUE, ATLAS_MM)


@torch.inference_mode()
def network_chances(scan: Volume, model: Model[DecNetPlan]) -> Chances:
    plan, window = model.plan, scan.window(model.plan.window)
    view = axial_view(
        scan, find_body(scan, window), plan.shape, (NEIGHBOUR_MM / 2, plan.pixel_mm, plan.pixel_mm)
    )
    image = resample(scan.canonical, scan.lattice, view, window)
    triples = (torch.arange(len(image))[:, None] + torch.tensor((-2, 0, 2))).clamp(0, len(image) - 1)
    maps = torch.cat([model.network(image[part]).softmax(1).cpu() for part in triples.split(SLICES_AT_ONCE)])
    # The network sees slices one by one, and flickers from each to the next.
    return Chances(plan.organs, ndimage.convolve1d(maps.transpose(0, 1).numpy(), (0.25, 0.5, 0.25), 1), view)


def atlas_chances(scan: Volume, atlases: Sequence[Case], rough: Chances | None = None) -> Chances:
    """For every organ that the atlases hold or, with `rough`, for its organs."""
    organs = rough.organs if rough else tuple(dict.fromkeys(name for each in atlases for name in each.organs))
    window = scan.window(SOFT_TISSUE)
    body = find_body(scan, window)
    lattice = body.lattice.respaced(np.maximum(scan.lattice.spacing, FUSION_MM))
    whole = Picture(resample(scan.canonical, scan.lattice, lattice, window).numpy(), lattice, body.centre)
    warped = _registered(whole, _most_similar(whole, atlases, organs))
    box = bounding_box(
        sum(((each.labels > 0) & (each.labels != IGNORE) for each in warped), np.zeros(lattice.shape))
    )
    if box is None:
        return Chances(organs, np.zeros((len(organs) + 1, 1, 1, 1), np.float32), lattice[(slice(0, 1),) * 3])
    masks = dict(zip(organs, rough.onto(lattice) > 0.5, strict=True)) if rough else {}
    box = lattice.box_of(lattice[enclosing(box, *filter(None, map(bounding_box, masks.values())))], 12)
    image, lattice = whole.image[box], lattice[box]
    warped = [each[box] for each in warped]
    masks = {organ: mask[box] for organ, mask in masks.items()}
    return Chances(
        organs, fusion.posterior(image, fusion.prior(image, warped, organs, masks)), lattice, len(warped)
    )


def refined(network: Chances, atlas: Chances) -> Chances:
    """The mean of the two. Where the atlases have not found an organ, they have no vote on it."""
    maps = network.maps.copy()
    for ours, theirs in zip(maps[1:], atlas.onto(network.lattice), strict=True):
        if theirs.max() > 0.5:
            ours[:] = (ours + theirs) / 2
    maps[0] = 1 - maps[1:].sum(0)
    return replace(network, maps=maps, atlases=atlas.atlases)


def _most_similar(scan: Picture, atlases: Sequence[Case], organs: Sequence[str]) -> list[Match]:
    """The best few for each organ."""
    thumbnail = scan.thumbnail()
    matches = sorted((search(thumbnail, each) for each in atlases), key=lambda match: -match.similarity)
    if not matches or matches[0].similarity < LEAST_BEST_SIMILARITY:
        return []
    chosen: dict[int, Match] = {}
    for organ in organs:
        holders = [
            each for each in matches if organ in each.atlas.organs and each.similarity > LEAST_SIMILARITY
        ]
        chosen |= {id(each): each for each in holders[:MOST_ATLASES]}
    return list(chosen.values())


def _registered(scan: Picture, matches: Sequence[Match]) -> list[Warped]:
    # ITK leaves cores idle on images this small.
    with ThreadPoolExecutor(2) as pool:
        attempts = [pool.submit(register, scan, match) for match in matches]
    warped = []
    for attempt in attempts:
        try:
            warped.append(attempt.result())
        except RuntimeError:
            logger.warning("An atlas could not be registered, and is left out.")
    return warped
