"""Turning a labelled scan into the arrays that training reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from proxyseg.lib.engine.cases import Case, Notes
from proxyseg.lib.engine.losses import IGNORE, UNSURE
from proxyseg.lib.imaging.body import find_body
from proxyseg.lib.imaging.labels import paint
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Index, Region
from proxyseg.lib.imaging.resample import resample, resample_labels
from proxyseg.lib.imaging.volume import Volume

# Usual attenuation without contrast agent.
UNENHANCED_HU = {
    "liver": 56,
    "spleen": 48,
    "kidney_right": 32,
    "kidney_left": 32,
    "pancreas": 40,
    "aorta": 43,
}
OTHER_TISSUE_HU = 45
BONE_HU = 235
MARROW_MM = 25
RIM_MM = 12
MOST_CORRECTED_POINTS = 200


@dataclass(frozen=True)
class Taught:
    """One organ in one scan, in canonical voxels. `Notes` says what the fields mean."""

    region: Region = EMPTY
    trust: float = 1
    partly: bool = False
    click: Index | None = None
    corrected: Region = EMPTY
    drawn: tuple[int, ...] = ()
    remembered: bool = False

    def centre(self, lattice: Lattice) -> Index | None:
        if self.click and (
            self.partly or not self.region or not lattice.ball(self.click, RIM_MM) - self.region
        ):
            return self.click
        return self.region.deepest(lattice.spacing) if self.region else None

    def notes(self, source: Lattice, target: Lattice) -> Notes:
        def in_mm(voxel: Index | np.ndarray) -> tuple[float, ...]:
            return tuple((voxel * source.spacing - target.origin).tolist())

        changed = np.argwhere(self.corrected.mask) + self.corrected.start
        corrected = tuple(map(in_mm, changed[:: len(changed) // MOST_CORRECTED_POINTS + 1]))
        drawn = tuple(in_mm((at, 0, 0))[0] for at in self.drawn)
        return Notes(
            self.trust,
            self.partly,
            in_mm(self.click) if self.click else None,
            corrected,
            drawn,
            self.remembered,
        )


UNKNOWN = Taught(trust=0)


@dataclass(frozen=True)
class Lesson:
    """A scan and what it teaches. An organ that it does not list is unknown, not absent."""

    name: str
    scan: Volume
    organs: Mapping[str, Taught] = field(repr=False)
    ignored: Region = EMPTY

    def as_clicks(self) -> "Lesson":
        """Each organ as one point. A click on the rim is moved to the centre, where the mask shows that."""
        organs = {
            name: Taught(trust=each.trust, click=each.centre(self.scan.lattice))
            for name, each in self.organs.items()
            if each.click or not each.partly
        }
        return replace(self, organs=organs)

    def labelmap(self, organs: tuple[str, ...]) -> np.ndarray:
        values = {name: value for value, name in enumerate(organs, 1) if name in self.organs}
        labelmap = paint({name: self.organs[name].region for name in values}, values, self.scan.lattice.shape)
        for partial in (self.organs[name].region for name in values if self.organs[name].partly):
            for beyond in partial.slices_beyond():
                labelmap[beyond][labelmap[beyond] == 0] = UNSURE
        labelmap[self.ignored.box][self.ignored.mask] = IGNORE
        return labelmap


def prepare_case(
    lesson: Lesson, organs: tuple[str, ...], ct_window: tuple[float, float], finest_mm: tuple[float, ...]
) -> Case:
    scan = lesson.scan
    source, window = scan.lattice, scan.window(ct_window)
    body = find_body(scan, window)
    target = body.lattice.respaced(np.maximum(source.spacing, finest_mm))
    image = resample(scan.canonical, source, target, window).numpy()
    labels = resample_labels(lesson.labelmap(organs), source, target)
    enhancement = np.zeros_like(image)
    if scan.modality == "CT":
        span = window[1] - window[0]
        hu = image * span + window[0]
        enhancement = _enhancement(hu, labels * (labels < UNSURE), organs, target.spacing) / span
    return Case(
        lesson.name,
        scan.modality,
        tuple(target.spacing.tolist()),
        tuple((body.centre - target.origin).tolist()),
        {name: lesson.organs.get(name, UNKNOWN).notes(source, target) for name in organs},
        image.astype(np.float16),
        enhancement.astype(np.float16),
        labels,
    )


def _enhancement(
    hu: np.ndarray, labels: np.ndarray, organs: tuple[str, ...], spacing: np.ndarray
) -> np.ndarray:
    """How much brighter than plain tissue each voxel is, leaving bone and noise as they are."""
    plain = np.full(256, OTHER_TISSUE_HU, np.float32)
    plain[1 : len(organs) + 1] = [UNENHANCED_HU.get(name, OTHER_TISSUE_HU) for name in organs]
    soften = (0, *(0.8 / spacing[1:]))
    smooth = ndimage.gaussian_filter(hu, soften)
    excess = np.maximum(smooth - ndimage.gaussian_filter(plain[labels], 1.5 / spacing), 0)

    bone = _skeleton(hu, labels, spacing).astype(np.float32)
    return excess * (1 - ndimage.gaussian_filter(bone, soften))


def _skeleton(hu: np.ndarray, labels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Large bright pieces outside the organs, with the marrow between them."""
    pieces, _ = ndimage.label((hu > BONE_HU) & ~ndimage.maximum_filter(labels > 0, (1, 3, 3)))
    large = np.bincount(pieces.ravel()) * spacing.prod() > 3000
    large[0] = False
    gap = (1, *np.ceil(MARROW_MM / spacing[1:]).astype(int) | 1)
    closed = ndimage.minimum_filter(ndimage.maximum_filter(large[pieces], gap), gap)
    return ndimage.maximum_filter(closed, (1, 3, 3)) & (labels == 0)
