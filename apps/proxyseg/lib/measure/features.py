"""Volumetry and first-order radiomics, on the scan's own unclipped voxels."""

from collections.abc import Mapping

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.region import Region, shifted
from proxyseg.lib.imaging.volume import PADDING_BELOW_HU, Volume
from proxyseg.lib.measure.shape import shape_features

Features = dict[str, float | bool | None]

FEATURES = (
    "volume_ml", "sphericity", "elongation", "flatness", "mean", "median", "std", "skewness",
    "kurtosis", "uniformity", "entropy",
)  # fmt: skip
LIVER_TO_SPLEEN = ("liver_to_spleen_volume_ratio", "liver_minus_spleen_hu")
# Automatic and drawn masks disagreed on these in the study that `auto` follows.
UNRELIABLE = ("sphericity", "skewness", "kurtosis")
CT_BIN_HU = 25
OTHER_BIN_COUNT = 32


def measure_labels(
    labels: Labels, scan: Volume | None, bin_width: float | None = None
) -> dict[str, Features]:
    """Each present structure's features; without a scan, only its shape. Undefined ones are None."""
    check_bin_width(bin_width)
    measured: dict[str, Features] = {}
    for name, region in labels.present.items():
        features = measured[name] = dict(shape_features(region, labels.grid))
        if scan:
            values = scan.voxels[region.box][region.mask].astype(float)
            features |= _intensity_features(
                values, bin_width or (CT_BIN_HU if scan.modality == "CT" else None)
            )
        features["cut_off"] = _is_cut_off(region, labels.grid, scan)
    if {"liver", "spleen"} <= measured.keys():
        measured["liver"] |= _liver_to_spleen(measured["liver"], measured["spleen"], scan)
    return measured


def check_bin_width(bin_width: float | None) -> None:
    if bin_width is not None and not 0 < bin_width < np.inf:
        raise InputError(f"The bin width must be a positive number, not {bin_width}.")


def describe_bins(scan: Volume, bin_width: float | None) -> str:
    if bin_width or scan.modality == "CT":
        return f"a fixed width of {bin_width or CT_BIN_HU:g}, with an edge at 0"
    return f"{OTHER_BIN_COUNT} over each structure's range"


def _intensity_features(values: np.ndarray, bin_width: float | None) -> Features:
    # No dot products over voxels: BLAS adds in an order that depends on the number of threads.
    mean, low, high = values.mean(), values.min(), values.max()
    centred = values - mean
    squares = centred * centred
    variance = squares.mean() if high > low else 0.0
    if bin_width:
        bins = np.floor(values / bin_width)
    else:
        bins = np.minimum((values - low) * OTHER_BIN_COUNT / (high - low or 1), OTHER_BIN_COUNT - 1)
    shares = np.unique(bins.astype(np.int64), return_counts=True)[1] / len(values)
    return {
        "mean": float(mean),
        "median": float(np.median(values)),
        "std": float(np.sqrt(variance)),
        # The IBSI sets both to zero where nothing varies.
        "skewness": float((squares * centred).mean() / variance**1.5) if variance else 0.0,
        "kurtosis": float((squares * squares).mean() / variance**2 - 3) if variance else 0.0,
        "uniformity": float(shares @ shares),
        "entropy": abs(float(shares @ np.log2(shares))),
    }


def _is_cut_off(region: Region, grid: Grid, scan: Volume | None) -> bool:
    """Whether it reaches the edge of the image, or the padding around a round field of view."""
    if any(side.start <= 0 or side.stop >= count for side, count in zip(region.box, grid.shape, strict=True)):
        return True
    if scan is None:
        return False
    for offset in (*np.eye(3, dtype=int), *-np.eye(3, dtype=int)):
        beside = scan.voxels[shifted(region.box, offset)]
        if beside.min() >= PADDING_BELOW_HU:
            continue
        # Streaks from metal are as dark, but only in a few voxels.
        if np.count_nonzero(beside[region.mask] < PADDING_BELOW_HU) > 50:
            return True
    return False


def _liver_to_spleen(liver: Mapping, spleen: Mapping, scan: Volume | None) -> Features:
    ratio, difference = LIVER_TO_SPLEEN
    result = {ratio: liver["volume_ml"] / spleen["volume_ml"]}
    return result | ({difference: liver["mean"] - spleen["mean"]} if scan and scan.modality == "CT" else {})
