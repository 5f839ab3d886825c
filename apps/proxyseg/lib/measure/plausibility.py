"""Reasons to look at an automatic result before using its numbers."""

from collections.abc import Mapping

from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.measure.features import Features

# Wide on purpose: outside these an adult's organ is diseased or wrongly segmented.
USUAL_ML = {
    "liver": (700, 3200),
    "spleen": (40, 900),
    "kidney_right": (60, 400),
    "kidney_left": (60, 400),
    "stomach": (60, 1800),
    "pancreas": (25, 200),
    "gallbladder": (2, 150),
}
THICKEST_MM = 7.5


def concerns(labels: Labels, measured: Mapping[str, Features]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for organ in labels.regions:
        notes = found[organ] = []
        if organ not in measured:
            notes.append("not found")
            continue
        volume, (least, most) = measured[organ]["volume_ml"] or 0, USUAL_ML.get(organ, (0, float("inf")))
        # The aorta runs out of nearly every scan.
        if measured[organ]["cut_off"]:
            notes += ["cut off by the scan"] * (organ != "aorta")
        elif volume < least:
            notes.append("unusually small")
        if volume > most:
            notes.append("unusually large")
        if labels.grid.spacing.max() > THICKEST_MM:
            notes.append("thick slices")
    return found
