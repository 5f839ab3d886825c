"""Abdominal organ segmentation for CT and MR, on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "Labels",
    "OpenScan",
    "click",
    "cohort",
    "compare",
    "convert",
    "interpolate",
    "measure",
    "open_scan",
    "read_labels",
    "read_scan",
    "segment",
    "train",
    "write_labels",
]

if TYPE_CHECKING:
    from proxyseg.lib.api.cohort import cohort
    from proxyseg.lib.api.files import convert, read_labels, read_scan, write_labels
    from proxyseg.lib.api.measuring import compare, measure
    from proxyseg.lib.api.scans import OpenScan
    from proxyseg.lib.api.segmenting import click, interpolate, open_scan, segment
    from proxyseg.lib.api.training import train
    from proxyseg.lib.errors import InputError
    from proxyseg.lib.imaging.labels import Labels

# Loading on first use keeps torch out of programs, and of `--help`, that do not need it.
_HOMES = {
    "errors": ("InputError",),
    "api.files": ("Labels", "convert", "read_labels", "read_scan", "write_labels"),
    "api.segmenting": ("click", "interpolate", "open_scan", "segment"),
    "api.scans": ("OpenScan",),
    "api.measuring": ("compare", "measure"),
    "api.cohort": ("cohort",),
    "api.training": ("train",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"proxyseg.lib.{home}"), name)
    raise AttributeError(f"module 'proxyseg' has no attribute {name!r}")
