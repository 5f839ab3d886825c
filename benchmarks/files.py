"""Reading against SimpleITK's own readers, and a scan with ten times the usual slices."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK
from monailabel.client import MONAILabelClient

import proxyseg
from clicker import first_clicks
from common import chosen_cases, median_seconds, parser_for, print_machine, print_markdown, timed, with_slices
from harness import BIN, Server
from proxyseg.lib.imaging.files import nifti


def itk_series(folder):
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(names))


def itk_file(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))


def reading(paths):
    rows = [["Reading", "ProxySeg (s)", "SimpleITK (s)", "Times as fast"]]
    for path in paths:
        readers = (proxyseg.read_scan, itk_series if path.is_dir() else itk_file)
        ours, theirs = (median_seconds(lambda read=read, path=path: read(path)) for read in readers)
        rows.append(["DICOM series" if path.is_dir() else path.name, ours, theirs, f"{theirs / ours:.1f}"])
    print_markdown(rows)


def sizes(case, scratch):
    scan, truth = case.read()
    inside = first_clicks(truth.regions["liver"], scan.grid, 6, np.random.default_rng(0))
    columns = []
    for count in (150, 1500):
        resized, ratio = with_slices(scan, count)
        (studies := scratch / str(count)).mkdir()
        nifti.write_array(resized.voxels, resized.grid, path := studies / "scan.nii.gz")
        first, *others = ([i, j, round(k / ratio)] for i, j, k in inside)
        with Server(studies, own_command=True) as server:
            client = MONAILabelClient(server.url, str(scratch))

            def click(*background, client=client, first=first):
                return timed(
                    lambda: client.infer("click", "scan", {"foreground": [first], "background": background})
                )

            column = [
                timed(lambda client=client: client.infer("auto", "scan", {})),
                np.median([click() for _ in others]),
                np.median([click(other) for other in others]),
                server.memory_gb(),
            ]
        command = [BIN / "proxyseg", "segment", path, "-o", scratch / "labels.nii.gz"]
        columns.append(
            [*column, timed(lambda command=command: subprocess.run(command, check=True, capture_output=True))]
        )
    names = (
        "`auto` over HTTP (s)",
        "First click (s)",
        "Correcting click (s)",
        "Server's peak memory (GB)",
        "`proxyseg segment` (s)",
    )
    rows = [
        [name, usual, thin, f"{thin / usual:.1f}"] for name, usual, thin in zip(names, *columns, strict=True)
    ]
    print_markdown([["", "150 slices", "1,500 slices", "Ratio"], *rows])


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--dicom", nargs="+", type=Path, default=[], help="folders of one series each")
    options = parser.parse_args()
    print_machine()
    cases = chosen_cases(options)
    reading([cases[0].image, *options.dicom])
    with TemporaryDirectory() as scratch:
        sizes(cases[0], Path(scratch))
