"""What the benchmarks share: arguments, timing, the peer, and printing."""

import argparse
import platform
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from monai.networks.nets import DynUNet

from proxyseg.lib.engine.device import best_device, has_bfloat16
from proxyseg.lib.imaging.files import nifti
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.volume import Volume


def parser_for(description, split=False):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dataset", type=Path, help="labelled CT in nnU-Net's raw layout")
    parser.add_argument("--cases", nargs="+", help="default: all; name only cases that no model trained on")
    if split:
        parser.add_argument("--only", choices=("accuracy", "speed"))
    return parser


def chosen_cases(options):
    scans = {scan.name: scan for scan in read_dataset(options.dataset).scans}
    return [scans[name] for name in options.cases or scans]


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work, repeats=5):
    return statistics.median(timed(work) for _ in range(repeats))


def deepedit_seconds():
    """One pass of MONAI Label's stock DeepEdit network, which is a lower bound on its click."""
    strides = [1, 2, 2, 2, 2, (2, 2, 1)]
    network = DynUNet(3, 9, 8, [3] * 6, strides, strides[1:], norm_name="instance", res_block=True).eval()
    image = torch.randn(1, 9, 128, 128, 128)
    with torch.inference_mode():
        return median_seconds(lambda: network(image), 3)


def with_slices(scan, count):
    """The same body in another number of slices, each interpolated, so that none repeats."""
    ratio = scan.grid.shape[0] / count
    voxels = np.empty((count, *scan.grid.shape[1:]), scan.voxels.dtype)
    for plane, k in zip(voxels, np.clip(np.arange(count) * ratio, 0, len(scan.voxels) - 1), strict=True):
        plane[:] = scan.voxels[int(k)] * np.float32(1 - k % 1) + scan.voxels[int(np.ceil(k))] * np.float32(
            k % 1
        )
    return Volume(voxels, Grid(voxels.shape, scan.grid.affine @ np.diag([1, 1, ratio, 1]))), ratio


def write_with_slices(scan, count, path):
    """Returns the new grid."""
    sized, _ = with_slices(scan, count)
    nifti.write_array(sized.voxels, sized.grid, path)
    return sized.grid


def print_machine():
    info = Path("/proc/cpuinfo")
    name = (
        info.read_text().split("model name")[-1].split("\n")[0].strip("\t: ")
        if info.exists()
        else platform.machine()
    )
    precision = "bfloat16" if has_bfloat16(best_device()) else "float32"
    device = f"{best_device().type} with {torch.get_num_threads()} threads"
    print(f"{name}; {device}, {precision}; torch {torch.__version__}\n")


def print_markdown(rows):
    header, *body = (
        " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) for row in rows
    )
    print(
        *(f"| {line} |" for line in (header, " | ".join(["---"] * len(rows[0])), *body)),
        "",
        sep="\n",
        flush=True,
    )
