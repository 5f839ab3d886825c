"""Deformations that follow the anatomy, so that a few patients stand for many builds."""

import numpy as np
import torch
from numpy.random import Generator
from scipy import fft
from torch.nn import functional

from proxyseg.lib.engine.cases import Case

CELL_MM = 6.6
# Fat lies between these shares of the CT window.
FAT = (0.01, 0.2)
# What gives way is taken from, or given to, the tissue within about this distance.
REACH_MM = 45


def reshaped(case: Case, knots_mm: np.ndarray, extent: np.ndarray, rng: Generator) -> np.ndarray:
    """A finer lattice of knots, on which the fat is thinner or thicker and each organ has another size."""
    cells = tuple(np.maximum(2, np.rint(extent / CELL_MM).astype(int)).tolist())
    coarse = torch.from_numpy(knots_mm).movedim(-1, 0)[None]
    knots = functional.interpolate(coarse, cells, mode="trilinear", align_corners=True)[0].numpy()
    voxels = tuple(
        np.rint(mm / step).astype(int).clip(0, count - 1)
        for mm, step, count in zip(knots, case.spacing, case.image.shape, strict=True)
    )
    image, labels = case.image[voxels], case.labels[voxels]
    squeezes = rng.normal(0.03, 0.3, 256).clip(-0.6, 0.9)
    fat = (image > FAT[0]) & (image < FAT[1]) & (case.modality == "CT")
    squeeze = np.where(labels > 0, squeezes[labels], fat * rng.uniform(-0.4, 1.5))
    return np.moveaxis(knots + _flow(squeeze, extent / cells, rng), 0, -1)


def _flow(squeeze: np.ndarray, spacing: np.ndarray, rng: Generator) -> np.ndarray:
    """(3, z, y, x) millimetres: a field whose divergence is `squeeze`, and random eddies."""
    padded = tuple(fft.next_fast_len(count + 8, real=True) for count in squeeze.shape)
    axes = zip((fft.fftfreq, fft.fftfreq, fft.rfftfreq), padded, spacing, strict=True)
    waves = 2 * np.pi * np.stack(np.meshgrid(*(along(n, mm) for along, n, mm in axes), indexing="ij"))
    squared = (waves**2).sum(0)
    potential = fft.rfftn(squeeze, padded) * np.exp(-squared * 3**2 / 2) / (squared + REACH_MM**-2)
    noise = rng.standard_normal((2, *waves.shape))
    eddies = fft.irfftn((noise[0] + 1j * noise[1]) * np.exp(-squared * 16**2 / 2), padded)
    flow = fft.irfftn(-1j * waves * potential, padded) + eddies / eddies.std() * rng.uniform(0, 4)
    return flow[(slice(None), *map(slice, squeeze.shape))]
