"""Every feature's time through HTTP, the command line and Python, on scans of several sizes.

Where there is bfloat16, it all runs a second time in float32.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

import proxyseg
from common import (
    chosen_cases,
    deepedit_seconds,
    parser_for,
    print_machine,
    print_markdown,
    timed,
    write_with_slices,
)
from harness import BIN, Server, memory_gb
from proxyseg.lib.api.methods import AUTOMATIC, CLICKED
from proxyseg.lib.engine.device import FLOAT32_SWITCH, best_device, has_bfloat16
from proxyseg.lib.imaging.drawing import on_slices
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.learning.annotator import drawn_slices

METHODS = (*AUTOMATIC, *CLICKED, "interpolate", "mai")
ATLASES = 5


class Subject:
    """A scan with a click in its liver and a drawing of its stomach, both from `auto`."""

    def __init__(self, path, scratch):
        self.path, self.id, self.drawing = (
            path,
            path.name.removesuffix(".nii.gz"),
            scratch / f"{path.name}.seg.nrrd",
        )
        found = proxyseg.segment(path)
        self.click, stomach = (
            found.regions["liver"].deepest(found.grid.spacing)[::-1],
            found.regions["stomach"],
        )
        proxyseg.write_labels(
            Labels(found.grid, {"stomach": on_slices(stomach, drawn_slices(stomach))}), self.drawing
        )

    def over_http(self, server, method):
        is_fill = method not in (*AUTOMATIC, *CLICKED)
        data = {"params": json.dumps({"foreground": [self.click]})}
        files = {"label": (self.drawing.name, self.drawing.read_bytes())} if is_fill else None
        requests.post(
            f"{server.url}/infer/{method}", data, params={"image": self.id}, files=files
        ).raise_for_status()

    def in_python(self, method, **options):
        if method in AUTOMATIC:
            return proxyseg.segment(self.path, method=method, **options)
        if method in CLICKED:
            return proxyseg.click(self.path, [self.click], method=method, **options)
        return proxyseg.interpolate(self.path, self.drawing, method=method, **options)

    def command(self, method):
        if method in AUTOMATIC:
            return ["segment", self.path, "--method", method]
        words = (
            ["click", self.path, "-f", *self.click]
            if method in CLICKED
            else ["interpolate", self.path, self.drawing]
        )
        return [*words, "--method", method]


def run_command(*words):
    """Its seconds and peak gigabytes. The kernel's own account would count this process's memory too."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([BIN / "proxyseg", *map(str, words)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, memory_gb(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - started, peak


def measure(subject, method, server, studies):
    # A new time on the file makes the server read it again.
    for file in (subject.path, *subject.path.rglob("*")):
        os.utime(file)
    cold, warm = (timed(partial(subject.over_http, server, method)) for _ in range(2))
    python = timed(partial(subject.in_python, method, workspace=studies))
    return (
        cold,
        warm,
        python,
        *run_command(*subject.command(method), "--workspace", studies, "-o", studies.parent / "out.nii.gz"),
    )


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--slices", nargs="+", type=int, default=(40, 150, 1500))
    parser.add_argument("--dicom", type=Path, help="a folder that holds the files of an abdominal CT series")
    options = parser.parse_args()
    print_machine()
    peer, rows = deepedit_seconds(), []
    with TemporaryDirectory() as folder:
        (studies := Path(folder, "studies")).mkdir()
        os.environ["XDG_CACHE_HOME"] = folder
        scan, _ = chosen_cases(options)[-1].read()
        for count in options.slices:
            write_with_slices(scan, count, studies / f"{count} slices.nii.gz")
        paths = [studies / f"{count} slices.nii.gz" for count in options.slices]
        paths += [shutil.copytree(options.dicom, studies / "DICOM")] if options.dicom else []
        with Server(studies, own_command=True) as server:
            for case in [
                each for each in read_dataset(options.dataset).scans if each.name not in options.cases
            ][:ATLASES]:
                shutil.copy(case.image, studies / f"{case.name}.nii.gz")
                query, files = (
                    {"image": case.name},
                    {"label": (case.labelmap.name, case.labelmap.read_bytes())},
                )
                requests.put(f"{server.url}/datastore/label", params=query, files=files).raise_for_status()
            subjects = [Subject(path, Path(folder)) for path in paths]
            for method in METHODS:
                subjects[0].over_http(server, method)  # loads the model, and prepares the atlases
                for subject in subjects:
                    seconds = measure(subject, method, server, studies)
                    rows.append(
                        [
                            f"`{method}`",
                            subject.id,
                            *(f"{each:.2f}" for each in seconds),
                            f"{peer / seconds[0]:.1f}",
                        ]
                    )
            server_gb = server.memory_gb()
    heads = ["HTTP, unread (s)", "HTTP, again (s)", "Python (s)", "Command (s)", "Its peak (GB)"]
    print_markdown([["Method", "Scan", *heads, f"Unread, times DeepEdit ({peer:.1f} s)"], *rows])
    print(f"`proxyseg --help`: {run_command('--help')[0]:.2f} s.")
    print(
        f"The server answers in {server.start_seconds:.1f} s, and peaks at {server_gb:.1f} GB.\n", flush=True
    )
    if has_bfloat16(best_device()):
        subprocess.run([sys.executable, *sys.argv], env=os.environ | {FLOAT32_SWITCH: "1"}, check=True)
