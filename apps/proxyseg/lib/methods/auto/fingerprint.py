"""What a plan needs to know about a data set."""

from dataclasses import dataclass

import numpy as np

from proxyseg.lib.imaging.body import find_body
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.volume import SOFT_TISSUE, Volume
from proxyseg.lib.methods.auto.plan import Fingerprint

SAMPLES_PER_CASE = 20_000


@dataclass(frozen=True)
class CaseFacts:
    modality: str
    spacing: np.ndarray
    body_mm: np.ndarray
    organ_intensities: np.ndarray

    @classmethod
    def of(cls, scan: Volume, labels: Labels) -> "CaseFacts":
        values = scan.voxels[labels.flatten() > 0]
        body = find_body(scan, scan.window(SOFT_TISSUE))
        sample = values[:: max(1, len(values) // SAMPLES_PER_CASE)].copy()
        return cls(scan.modality, scan.lattice.spacing, body.lattice.extent, sample)


def fingerprint(cases: list[CaseFacts]) -> Fingerprint:
    intensities = np.concatenate([case.organ_intensities for case in cases])
    median, high = np.percentile(intensities, (50, 99.5)).tolist()
    # Start at fat unless the organs are lungs: gas in the stomach must not stretch the window.
    window = (-1000.0 if median < SOFT_TISSUE[0] else SOFT_TISSUE[0], max(high, 100))
    return Fingerprint(
        cases[0].modality,
        tuple(np.median([case.spacing for case in cases], 0).tolist()),
        tuple(np.median([case.body_mm for case in cases], 0).tolist()),
        window,
    )
