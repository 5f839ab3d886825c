"""Random views of a case. With few patients, these decide how well a model travels."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.reshaping import reshaped

Shape = tuple[int, int, int]


@dataclass
class Patch:
    """(z, y, x) image and labels; `origin` is the first voxel's offset from the body's centre.

    `knots` are where a coarse lattice over the patch lies in its case, in millimetres.
    """

    image: Tensor
    labels: Tensor
    origin: np.ndarray
    knots: np.ndarray | None = None
    modality: str = "CT"


def smooth_noise(rng: Generator, cells: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """Gaussian noise on a coarse (channels, z, y, x) lattice, enlarged to `shape`."""
    coarse = torch.from_numpy(rng.standard_normal(cells, np.float32))
    return functional.interpolate(coarse[None], shape, mode="trilinear", align_corners=True)[0]


def pick(weights: Tensor, rng: Generator, count: int) -> list[np.ndarray]:
    """Voxels drawn in proportion to their weights; none if all weigh nothing."""
    totals = weights.flatten().double().cumsum(0).numpy()
    if totals[-1] <= 0:
        return []
    drawn = np.searchsorted(totals, rng.uniform(0, totals[-1], count), side="right")
    return list(np.transpose(np.unravel_index(drawn, weights.shape)))


def draw_patch(
    case: Case,
    rng: Generator,
    centre: np.ndarray,
    shape: Shape,
    spacing: np.ndarray,
    level: bool = False,
    reshape: bool = False,
) -> Patch:
    """A patch around `centre` (mm), rotated, scaled, bent and at a random contrast phase.

    If `level`, its slices stay in the planes of the scan's own. `reshape` gives it another build.
    """
    half = (np.array(shape) - 1) * spacing / 2
    straight = np.stack(np.meshgrid(*np.linspace(-half, half, 5).T, indexing="ij"), -1)
    bend = rng.normal(0, rng.uniform(0, 0.06) * half.mean(), straight.shape)
    knots = straight @ _random_linear_map(rng) + bend
    knots_mm = reshaped(case, knots + centre, 2 * half, rng) if reshape else knots + centre
    if level:
        knots_mm[..., 0] = centre[0] + np.linspace(-half[0], half[0], len(knots_mm))[:, None, None]
    knots = knots_mm / case.spacing

    size = np.array(case.image.shape)
    start = np.clip(np.floor(knots.min((0, 1, 2))), 0, size - 1).astype(int)
    stop = np.clip(np.ceil(knots.max((0, 1, 2))) + 1, start + 1, size).astype(int)
    box = tuple(map(slice, start, stop))
    relative = torch.from_numpy((2 * (knots - start) + 1) / (stop - start) - 1).float().flip(-1)
    grid = functional.interpolate(
        relative.movedim(-1, 0)[None], shape, mode="trilinear", align_corners=True
    ).movedim(1, -1)

    def sample(array: Tensor, mode: str) -> Tensor:
        # grid_sample gives each item of a batch one core, so pose as two.
        source, halves = array.float().expand(2, 1, -1, -1, -1), grid.reshape(2, 1, 1, -1, 3)
        return functional.grid_sample(source, halves, mode, align_corners=False).view(shape)

    image = torch.from_numpy(case.image)[box]
    image = image.sub(torch.from_numpy(case.enhancement)[box], alpha=_washout(rng))
    labels = sample(torch.from_numpy(case.labels)[box], "nearest").byte()
    return Patch(sample(image, "bilinear"), labels, centre - half - case.centre, knots_mm, case.modality)


def draw_head(rng: Generator, shape: Shape, spacing: np.ndarray, window: tuple[float, float]) -> Patch:
    """Soft tissue in a shell of bone. Unless told otherwise, a network takes a brain for a liver."""
    origin = -spacing * shape / 2 + rng.normal(0, 18, 3)
    z, y, x = (
        (start + torch.arange(count) * step) / rng.uniform(55, 100)
        for start, count, step in zip(origin, shape, spacing, strict=True)
    )
    radius = (z[:, None, None] ** 2 + y[:, None] ** 2 + x**2).sqrt()
    radius += 0.03 * smooth_noise(rng, (1, 6, 6, 6), shape)[0]
    skull, scalp = 1 + np.cumsum(rng.uniform(0.03, 0.12, 2))
    hu = np.interp(radius, (0.98, 1, skull, skull + 0.02, scalp), (35, 900, 900, 30, -150))
    texture = smooth_noise(rng, (1, 14, 20, 20), shape)[0] * rng.uniform(3, 15)
    low, high = window
    image = ((torch.from_numpy(hu).float() + texture - low) / (high - low)).clamp_(0, 1)
    return Patch(image, torch.zeros(shape, dtype=torch.uint8), origin)


def _random_linear_map(rng: Generator) -> np.ndarray:
    spin, pitch, roll = rng.normal(0, (0.16, 0.11, 0.11))
    generator = torch.tensor([[0, pitch, roll], [-pitch, 0, spin], [-roll, -spin, 0]])
    scale = np.exp(rng.uniform(-0.17, 0.17) + rng.uniform(-0.13, 0.13, 3))
    return torch.linalg.matrix_exp(generator).numpy() * scale


def _washout(rng: Generator) -> float:
    """The share of the contrast agent to remove: all of it, or a weaker or stronger phase."""
    return rng.uniform(0.7, 1) if rng.random() < 0.25 else rng.uniform(-0.3, 0.45)


def cut_field_of_view(patch: Patch, rng: Generator) -> None:
    """End the scan partway through the patch, as a chest scan ends partway through the liver."""
    cut = int(rng.integers(1, len(patch.image) // 2 + 1))
    gone = slice(None, cut) if rng.random() < 0.6 else slice(-cut, None)
    patch.image[gone] = 0
    patch.labels[gone] = 0


def vary_appearance(patch: Patch, rng: Generator) -> None:
    """Imitate other patients, protocols and scanners."""
    image, shape = patch.image, tuple(patch.image.shape)
    body = (image * 30).clamp_(0, 1)
    if patch.modality != "CT" and rng.random() < 0.7:
        # MR has no fixed scale, and is brighter near the coils.
        gain = smooth_noise(rng, (1, 3, 3, 3), shape)[0].mul_(rng.uniform(0, 0.3)).add_(rng.normal(0, 0.15))
        image = image.clamp_min_(0).pow_(np.exp(rng.normal(0, 0.2))).mul_(gain.exp_())
    if rng.random() < 0.35:
        # Fatty livers, opacified stomachs and arterial phases shift one organ at a time.
        shifts = rng.normal(-0.015, 0.075, 256) * (rng.random(256) < 0.5)
        shifts[0] = 0
        shift = torch.from_numpy(shifts.astype(np.float32).take(patch.labels.numpy()))
        image.addcmul_(_blur(shift, (0.25, 0.3, 0.3)), body)
    if rng.random() < 0.3:
        image.addcmul_(smooth_noise(rng, (1, 6, 8, 8), shape)[0], body, value=rng.uniform(0, 0.05))
    if rng.random() < 0.4:
        # Negative amounts sharpen.
        in_plane, across = rng.uniform(-0.25, 0.3), rng.uniform(-0.3, 0.33)
        image = _blur(image, (across, in_plane, in_plane))
    if rng.random() < 0.5:
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(int(rng.integers(2**62))))
        grain = rng.uniform(0, 0.25, 3)
        image.addcmul_(_blur(noise, tuple(grain)), body, value=rng.uniform(0, 0.11))
    if rng.random() < 0.5:
        gain, offset = np.exp(rng.normal(0, 0.12)), rng.normal(0, 0.025)
        image = image.sub_(body, alpha=0.4).mul_(gain).add_(body, alpha=0.4 + offset)
    patch.image = image.clamp_(0, 1)


def _blur(image: Tensor, amounts: tuple[float, ...]) -> Tensor:
    """Convolve each axis with (amount, 1 - 2 * amount, amount)."""
    for axis, amount in enumerate(amounts):
        flow = image.diff(dim=axis).mul_(amount)
        image.narrow(axis, 0, flow.shape[axis]).add_(flow)
        image.narrow(axis, 1, flow.shape[axis]).sub_(flow)
    return image
