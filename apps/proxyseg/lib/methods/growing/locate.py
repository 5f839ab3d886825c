"""Finding a seed in each organ: a key slice, the central patch on it, and a key voxel in that."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from proxyseg.lib.engine.models import Model
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.body import axial_view, find_body
from proxyseg.lib.imaging.region import EMPTY, Index, Region
from proxyseg.lib.imaging.resample import resample
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.growing.grower import Grower
from proxyseg.lib.methods.growing.network import GRID, PATCH_PIXELS, PIXELS, LocatorPlan
from proxyseg.lib.methods.growing.settings import Settings

SLICE_MM = 5.0
SLICES_AT_ONCE = 32
# Under this chance of holding its centre on any slice, an organ is not in the scan.
LEAST_CHANCE = 0.15
# Slices with this share of the best one's chance compete on their key voxels.
CANDIDATE_SHARE = 0.8
SEED_REACH_MM = 12


@dataclass(frozen=True)
class Seed:
    """`voxel` is canonical. `patch_mm` is the centre of the patch that the locator named."""

    voxel: Index
    patch_mm: np.ndarray


@torch.inference_mode()
def locate(scan: Volume, model: Model[LocatorPlan]) -> dict[str, Seed]:
    """For the organs that are in the scan."""
    plan, window = model.plan, scan.window(model.plan.window)
    view = axial_view(
        scan, find_body(scan, window), (PIXELS, PIXELS), (SLICE_MM, plan.pixel_mm, plan.pixel_mm)
    )
    image = resample(scan.canonical, scan.lattice, view, window)
    chances = torch.cat([model.network(part).softmax(-1).cpu() for part in image.split(SLICES_AT_ONCE)])
    maps = chances[..., :-1].unflatten(-1, (GRID, GRID)).transpose(0, 1).numpy()
    seeds = {}
    for organ, heat, interval in zip(plan.organs, maps, model.network.key_intervals.tolist(), strict=True):
        # The centre may lie between patches or slices, so neighbours vote together.
        heat = ndimage.gaussian_filter1d(heat, 1.5, 0)
        votes = ndimage.uniform_filter(heat, (1, 3, 3), mode="constant") * 9
        if votes.max() >= LEAST_CHANCE:
            key, y, x = _key_patch(image.numpy(), heat, votes, interval)
            voxel = _key_voxel(image[key].numpy(), _centroid(heat[key], y, x), plan.pixel_mm)
            patch = (key, *((np.array((y, x)) + 0.5) * PATCH_PIXELS - 0.5))
            seeds[organ] = Seed(scan.lattice.voxel_at(view.position((key, *voxel))), view.position(patch))
    return seeds


def locate_and_grow(grower: Grower, model: Model[LocatorPlan]) -> dict[str, Region]:
    """Where growth joins two organs, the smaller result keeps what they share."""
    regions = dict.fromkeys(model.plan.organs, EMPTY)
    for organ, seed in locate(grower.scan, model).items():
        with suppress(InputError):  # a seed that floods the body has found no organ
            regions[organ] = grower.grow(seed.voxel, Settings.for_organ(organ))
    taken = EMPTY
    for organ in sorted(regions, key=lambda organ: regions[organ].size):
        regions[organ], taken = regions[organ] - taken, taken | regions[organ]
    return regions


def _key_patch(image: np.ndarray, heat: np.ndarray, votes: np.ndarray, interval: list[float]) -> Index:
    """Among the likely slices, the one whose central patch holds the most key voxels."""
    is_key = (image >= interval[0]) & (image <= interval[1])
    shares = is_key.reshape(-1, GRID, PATCH_PIXELS, GRID, PATCH_PIXELS).mean((2, 4))
    likely = votes >= CANDIDATE_SHARE * votes.max()
    return tuple(map(int, np.unravel_index((likely * heat * (2 + shares)).argmax(), heat.shape)))


def _centroid(heat: np.ndarray, y: int, x: int) -> np.ndarray:
    """In pixels: the patch's centre, drawn towards its likelier neighbours."""
    around = np.pad(heat, 1)[y : y + 3, x : x + 3]
    return (np.add(ndimage.center_of_mass(around), (y, x)) - 0.5) * PATCH_PIXELS - 0.5


def _key_voxel(plane: np.ndarray, centre: np.ndarray, pixel_mm: float) -> Index:
    """Near the centre, in the midst of the intensity that is commonest there: no vessel, and no rim."""
    offsets = np.indices(plane.shape) - centre[:, None, None]
    nearness = np.exp(-np.square(offsets * pixel_mm / SEED_REACH_MM).sum(0) / 2)
    # The organs' own interval is too narrow for another contrast phase, but fat and air are none of them.
    counts, edges = np.histogram(plane, 40, (0, 1), weights=nearness * (1e-3 + (plane > 0.1)))
    level = edges[ndimage.gaussian_filter1d(counts, 1.5).argmax()] + 1 / 80
    alike = np.abs(plane - level) < 0.07
    depth = ndimage.gaussian_filter(alike.astype(np.float32), 2)
    return tuple(map(int, np.unravel_index(((alike + 0.01) * depth**2 * nearness).argmax(), plane.shape)))
