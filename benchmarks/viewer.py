"""How long the viewer takes to load a scan, and to show a click's mask."""

import shutil
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import requests

from browser import LOADED, Viewer, chromium
from common import chosen_cases, parser_for, print_machine, print_markdown, with_slices
from harness import Orthanc, Server
from proxyseg.lib.imaging.files import nifti
from proxyseg.lib.imaging.files.as_dicom import PresentedSeries
from proxyseg.lib.server.dicomweb.instances import presented

# From the request for the series' metadata to the arrival of its last frame.
LOAD_SECONDS = """() => {
  const entries = performance.getEntriesByType("resource").filter(({ name }) => /metadata|frames/.test(name));
  return (Math.max(...entries.map((each) => each.responseEnd)) - entries[0].startTime) / 1000;
}"""
# The whole click, up to the mask on the overlay's canvas, and the part of it that the server took.
CLICK_SECONDS = """async ([voxel, inside]) => {
  performance.clearResourceTimings();
  const started = performance.now();
  await proxyseg.session.click(voxel, inside);
  const whole = performance.now() - started;
  await new Promise((done) => setTimeout(done, 300));
  const request = performance.getEntriesByType("resource").find(({ name }) => name.includes("run/click"));
  return [whole / 1000, (request.responseStart - request.requestStart) / 1000];
}"""


def load_seconds(browser, studies, path):
    """From a server that has not seen the scan."""
    with TemporaryDirectory() as workspace, Server(studies, workspace=workspace) as server:
        page = Viewer(browser).page
        page.add_init_script("performance.setResourceTimingBufferSize(5000)")
        page.goto(f"{server.url}/{path}")
        page.wait_for_function(LOADED, polling=200)
        seconds = page.evaluate(LOAD_SECONDS)
        page.close()
    return seconds


if __name__ == "__main__":
    options = parser_for(__doc__).parse_args()
    print_machine()
    scan, truth = chosen_cases(options)[-1].read()
    scan, rows = with_slices(scan, 150)[0], []
    with TemporaryDirectory() as scratch, chromium(shutil.which("chromium")) as browser:
        (studies := Path(scratch, "studies")).mkdir()
        nifti.write_array(scan.voxels, scan.grid, studies / "scan.nii.gz")
        (studies / "series").mkdir()
        with Orthanc(Path(scratch)) as orthanc:
            for number, instance in enumerate(presented(PresentedSeries(scan.upright(), "series", "2.25.1"))):
                (studies / "series" / f"{number}.dcm").write_bytes(instance.file())
                requests.post(f"{orthanc.url}/instances", instance.file()).raise_for_status()
            for title, where in (("Orthanc", orthanc.web), ("a folder", studies)):
                for mode, path in (
                    ("the stock", "ohif/monai-label?StudyInstanceUIDs=2.25.1.1"),
                    ("our", "viewer/open?study=2.25.1.1"),
                ):
                    seconds = [load_seconds(browser, where, path) for _ in range(3)]
                    rows.append([f"Loading DICOM from {title}, in {mode} mode", statistics.median(seconds)])
        with Server(studies) as server:
            viewer = Viewer(browser).open(f"{server.url}/viewer/open?image=scan")
            viewer.press("Auto")
            centre = truth.onto(scan.grid).upright().regions["liver"].deepest(scan.lattice.spacing)[::-1]
            points = (
                np.add(centre, (*np.random.default_rng(n).integers(-30, 30, 2), 0)).tolist() for n in range(9)
            )
            whole, served = np.transpose(
                [viewer.page.evaluate(CLICK_SECONDS, [point, False]) for point in points]
            )
    rows += [
        ["A correcting click on the liver, among eight organs", statistics.median(whole)],
        ["Of that, outside the server", statistics.median(whole - served)],
    ]
    print_markdown([["", "Seconds"], *rows])
