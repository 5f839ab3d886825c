"""Self-configuration in the manner of nnU-Net: a data set's fingerprint yields a plan."""

from dataclasses import dataclass, replace

import numpy as np

from proxyseg.lib.engine.unet import FOLD, SUBPIXELS, Architecture, UNet

POSITION_CHANNELS = 2
# Cases are stored finer than the network sees them, since augmentation resamples them again.
OVERSAMPLING = 0.67


@dataclass(frozen=True)
class Fingerprint:
    """Medians over a data set's cases, in (z, y, x) order, and its organs' intensity range."""

    modality: str
    spacing: tuple[float, ...]
    body_mm: tuple[float, ...]
    window: tuple[float, float]


@dataclass(frozen=True)
class Budget:
    """What a kind of machine can afford. Voxels are counted on the network's trunk grid."""

    scan_voxels: int
    patch_voxels: int
    batch: int
    widths: tuple[int, ...]


BUDGETS = {
    "cpu": Budget(1_450_000, 64 * 64 * 48, 2, (16, 48, 96, 128)),
    "gpu": Budget(6_000_000, 96 * 96 * 96, 4, (32, 64, 128, 256, 320)),
}


@dataclass(frozen=True)
class Plan:
    organs: tuple[str, ...]
    modality: str
    window: tuple[float, float]
    spacing: tuple[float, float, float]
    patch: tuple[int, int, int]
    batch: int
    architecture: Architecture

    @property
    def case_mm(self) -> tuple[float, ...]:
        return tuple(step * OVERSAMPLING for step in self.spacing)

    def build(self) -> UNet:
        return UNet(replace(self.architecture, classes=len(self.organs) + 1))


def make_plan(fingerprint: Fingerprint, organs: tuple[str, ...], budget: Budget) -> Plan:
    folding = np.array((1, FOLD, FOLD))
    body = np.array(fingerprint.body_mm)
    # Coarsen the finest axes until a usual body fits the budget.
    trunk = np.array(fingerprint.spacing) * folding
    while np.prod(body / trunk) > budget.scan_voxels:
        trunk = np.maximum(trunk, trunk.min() + 0.1)
    trunk = trunk.round(1)

    # Start from the whole body and trim the longest side, as nnU-Net does.
    patch = np.ceil(body / trunk)
    while patch.prod() > budget.patch_voxels:
        patch[np.argmax(patch * trunk)] -= 1

    strides = _strides(trunk, patch, len(budget.widths) - 1)
    architecture = Architecture(
        SUBPIXELS + POSITION_CHANNELS, len(organs) + 1, budget.widths[: len(strides) + 1], strides
    )
    multiple = architecture.multiple
    shape = np.maximum(1, np.rint(patch * folding / multiple)).astype(int) * multiple
    return Plan(
        organs,
        fingerprint.modality,
        fingerprint.window,
        tuple((trunk / folding).tolist()),
        tuple(shape.tolist()),
        budget.batch,
        architecture,
    )


def _strides(spacing: np.ndarray, patch: np.ndarray, most: int) -> tuple[tuple[int, int, int], ...]:
    """Halve an axis while it is long enough and not already twice as coarse as the finest."""
    strides: list[tuple[int, int, int]] = []
    while len(strides) < most:
        stride = 1 + ((patch >= 8) & (spacing < 2 * spacing.min()))
        if strides and stride.max() == 1:
            break
        strides.append(tuple(stride.tolist()))
        spacing, patch = spacing * stride, patch / stride
    return tuple(strides)
