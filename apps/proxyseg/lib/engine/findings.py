"""What patients have and a few training scans lack, painted into patches of CT.

Levels are shares of `WINDOW`: 0 is gas, 0.07 fat, 0.33 water and 0.45 muscle.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine.augment import Patch, pick, smooth_noise
from proxyseg.lib.engine.shapes import blob, blur, grain, soften, tube

WINDOW = (-125, 275)
WATER = 0.33
SOLID_ORGANS = ("liver", "spleen", "kidney_right", "kidney_left")
USUAL_ORGANS = {*SOLID_ORGANS, "stomach", "pancreas", "gallbladder", "aorta"}


def add_findings(patch: Patch, organs: Iterable[str], rng: Generator) -> None:
    """`organs` are what the patch's labels number."""
    if patch.modality != "CT":
        return
    values = {name: value for value, name in enumerate(organs, 1)}
    # A site that labels bowel or tumours must not be shown unlabelled ones.
    may_invent = values.keys() <= USUAL_ORGANS
    if rng.random() < 0.3:
        _swap_neighbours(patch, rng)
    if may_invent and rng.random() < 0.3:
        _add_bowel(patch, rng)
    if rng.random() < 0.25:
        _opacify_bowel(patch, rng)
    if "stomach" in values and rng.random() < 0.3:
        _refill(patch, patch.labels == values["stomach"], rng)
    if rng.random() < 0.15:
        _flood_fat(patch, rng)
    if "liver" in values and rng.random() < 0.1:
        _darken(patch, patch.labels == values["liver"], rng)
    if may_invent and rng.random() < 0.3:
        _add_lesion(patch, [values[name] for name in SOLID_ORGANS if name in values], rng)


def _outside_organs(patch: Patch) -> Tensor:
    return (1 - 2 * soften(patch.labels > 0)).clamp_min_(0)


def _beside_an_organ(patch: Patch, rng: Generator) -> list[np.ndarray]:
    sparse = patch.labels[::2, ::2, ::2] > 0
    return [2 * spot for spot in pick(blur(sparse, 2) * ~sparse, rng, 1)]


def _swap_neighbours(patch: Patch, rng: Generator) -> None:
    """Bring unlabelled tissue from elsewhere up against an organ, which must be known by its own look."""
    shape = tuple(patch.image.shape)
    shift = tuple((rng.uniform(-0.4, 0.4, 3) * shape).astype(int).tolist())
    for spot in _beside_an_organ(patch, rng):
        free = _outside_organs(patch)
        cover = blob(rng, shape, spot, rng.uniform(15, 40)).sigmoid_() * free * free.roll(shift, (0, 1, 2))
        patch.image.lerp_(patch.image.roll(shift, (0, 1, 2)), cover)


def _contents(image: Tensor, lumen: Tensor, rng: Generator) -> Tensor:
    """Fluid, food or contrast agent, under a level of gas. The y axis runs towards the back."""
    level = rng.choice((rng.uniform(0.28, 0.45), rng.uniform(0.45, 1.2)), p=(0.55, 0.45))
    cells = int(rng.integers(6, 40))
    mottling = smooth_noise(rng, (1, cells, cells, cells), tuple(image.shape))[0] * rng.uniform(0, 0.4) ** 2
    filled = lumen.sum((0, 2)).cumsum(0) / lumen.sum().clamp_min(1)
    below_gas = soften((filled > rng.uniform(-0.4, 1.2))[:, None].expand(1, -1, 1))
    return (level + mottling + grain(image)).clamp_(0, 1) * below_gas


def _add_bowel(patch: Patch, rng: Generator) -> None:
    """A distended loop beside an organ is neither a stomach nor a kidney."""
    shape = tuple(patch.image.shape)
    for spot in _beside_an_organ(patch, rng):
        depth = tube(rng, shape, centre=spot) + rng.uniform(0, 10)
        free = patch.labels == 0
        lumen = (depth - rng.uniform(0.5, 2)).mul_(2).sigmoid_() * _outside_organs(patch) ** 2
        contents = _contents(patch.image, lumen, rng) * (rng.random() < 0.7)
        wall = grain(patch.image) + rng.uniform(0.15, 0.55)
        patch.image.lerp_(wall, depth.mul_(2).sigmoid_() * free).lerp_(contents, lumen)


def _opacify_bowel(patch: Patch, rng: Generator) -> None:
    """Oral contrast makes the scan's own loops as bright as a kidney."""
    tissue = (soften(patch.image) - WATER + 0.08).mul_(8).clamp_(0, 1) * _outside_organs(patch)
    for spot in _beside_an_organ(patch, rng):
        cover = blob(rng, tuple(tissue.shape), spot, rng.uniform(10, 35)).mul_(0.5).sigmoid_()
        patch.image.addcmul_(cover, soften(tissue).square_(), value=rng.uniform(0.15, 0.7))


def _refill(patch: Patch, stomach: Tensor, rng: Generator) -> None:
    depth = blur(stomach, int(rng.integers(1, 4)))
    folds = smooth_noise(rng, (1, 16, 24, 24), tuple(depth.shape))[0] * rng.uniform(0, 0.08)
    lumen = (depth + folds - rng.uniform(0.68, 0.88)).mul_(12).clamp_(0, 1) * stomach
    contents = _contents(patch.image, lumen, rng)
    # Where gas lay against the wall, the wall is too thin to show.
    patch.image.lerp_(patch.image.clamp_min(WATER), (depth * 4 - 2.2).clamp_(0, 1) * stomach)
    patch.image.lerp_(contents, lumen)


def _flood_fat(patch: Patch, rng: Generator) -> None:
    """In a wasted or oedematous patient, no dark line parts the organs."""
    smooth = soften(patch.image)
    not_gas = (smooth * 40 - 0.2).clamp_(0, 1)
    lift = (rng.uniform(0.15, 0.45) - smooth).clamp_min_(0)
    patch.image.addcmul_(lift, not_gas, value=rng.uniform(0.6, 1))


def _darken(patch: Patch, liver: Tensor, rng: Generator) -> None:
    """A fatty liver may be as dark as bile. Its vessels stay bright."""
    if liver.any():
        usual = float(patch.image[liver].median())
        tissue = soften(liver) * (1 - (soften(patch.image) - usual - 0.04).mul_(6).clamp_(0, 0.7))
        patch.image.sub_(tissue, alpha=max(0, usual - rng.uniform(0.3, 0.5)))


def _add_lesion(patch: Patch, hosts: list[int], rng: Generator) -> None:
    """Tumours and cysts count as part of their organ."""
    for spot in pick(torch.from_numpy(np.isin(patch.labels.numpy(), hosts)), rng, 1):
        organ = patch.labels == patch.labels[tuple(spot)]
        radius = rng.uniform(0.1, 0.4) * float(organ.sum()) ** (1 / 3)
        cover = blob(rng, tuple(organ.shape), spot, max(radius, 2)).sigmoid_() * organ
        usual = float(patch.image[organ].mean())
        level = rng.uniform(0.3, max(0.3, usual)) if rng.random() < 0.85 else usual + 0.12
        patch.image.add_(cover, alpha=level - usual)
