"""The server with many scans, and with many annotators at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
import requests
from monailabel.client import MONAILabelClient

from clicker import first_clicks
from common import chosen_cases, median_seconds, parser_for, print_machine, print_markdown, timed
from harness import Server

ANNOTATORS = 8


def many_scans(scratch):
    """Tiny scans, so that the list is what is timed."""
    data = nibabel.Nifti1Image(np.zeros((8, 8, 8), np.int16), np.eye(4)).to_bytes()
    columns = []
    for count in (100, 10_000):
        (studies := scratch / str(count)).mkdir()
        for number in range(count):
            (studies / f"{number}.nii").write_bytes(data)
        with Server(studies) as server:
            client = MONAILabelClient(server.url)
            assert client.info()["datastore"]["total"] == count
            time.sleep(5)
            next_sample = median_seconds(lambda client=client: client.next_sample("random", {}), 51)
            columns.append([server.start_seconds, 1000 * next_sample])
    rows = zip(("First start (s)", "Next Sample (ms)"), *columns, strict=True)
    print_markdown(
        [["", "100 scans", "10,000 scans", "Ratio"], *([*row, f"{row[2] / row[1]:.2f}"] for row in rows)]
    )


def many_annotators(cases, scratch):
    (studies := scratch / "team").mkdir()
    clicks = []
    for number in range(ANNOTATORS):
        case = cases[number % len(cases)]
        (studies / f"{number}.nii.gz").symlink_to(case.image.absolute())
        scan, truth = case.read()
        clicks.append(first_clicks(truth.regions["liver"], scan.grid, 5, np.random.default_rng(number)))

    def annotate(number):
        client, (first, *others) = MONAILabelClient(server.url, str(scratch)), clicks[number]
        steps = ({"foreground": [first], "background": others[:count]} for count in range(5))
        return [client.infer("click", str(number), params)[1]["volumes_ml"] for params in steps]

    with Server(studies) as server, ThreadPoolExecutor(ANNOTATORS) as pool:
        jobs, waits = [pool.submit(annotate, number) for number in range(ANNOTATORS)], []
        while not all(job.done() for job in jobs):
            waits.append(1000 * timed(lambda: requests.get(f"{server.url}/info/").raise_for_status()))
            time.sleep(0.1)
        memory = server.memory_gb()
    with Server(studies) as server:
        same = sum(job.result() == annotate(number) for number, job in enumerate(jobs))
    rows = [
        ["Annotators whose results equal those of working alone", f"{same} of {ANNOTATORS}"],
        [
            "`/info`: median; 95th percentile; slowest (ms)",
            "; ".join(f"{each:.0f}" for each in np.percentile(waits, (50, 95, 100))),
        ],
        ["Peak memory (GB)", f"{memory:.2f}"],
    ]
    print_markdown([[f"{ANNOTATORS} annotators, each opening a scan and clicking five times", ""], *rows])


if __name__ == "__main__":
    options = parser_for(__doc__).parse_args()
    print_machine()
    with TemporaryDirectory() as scratch:
        many_scans(Path(scratch))
        many_annotators(chosen_cases(options), Path(scratch))
