"""What a site gains from its submitted cases. A simulated annotator works against the real server."""

import json
import shutil
import statistics
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import requests
from matplotlib.figure import Figure
from monailabel.client import MONAILabelClient
from scipy import ndimage

import proxyseg
from clicker import annotate
from common import parser_for, print_machine, print_markdown, timed
from harness import Server
from proxyseg.lib.imaging.drawing import on_slices
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.learning.annotator import drawn_slices
from proxyseg.lib.learning.exams import examine
from proxyseg.lib.workspace.database import find_workspace
from proxyseg.lib.workspace.registry import Registry, in_words

ENOUGH, MOST_CLICKS = 0.9, 10


class Site:
    def __init__(self, server, studies, cases, models):
        self.models = models
        self.server, self.studies, self.cases = server, studies, {case.name: case for case in cases}
        self.client, self.file = (
            MONAILabelClient(server.url, studies.parent),
            studies.parent / "label.seg.nrrd",
        )

    def next_case(self, strategy):
        if strategy == "useful":
            requests.post(f"{self.server.url}/scoring/usefulness?run_sync=true").raise_for_status()
        name = self.client.next_sample(strategy, {})["id"]
        return name, self.cases[name].read()[1]

    def click(self, name, organ, truth, count=MOST_CLICKS):
        def click(foreground, background):
            params = {"foreground": foreground, "background": background, "label": organ}
            return Region.of(proxyseg.read_scan(self.client.infer("click", name, params)[0]).voxels)

        return clicks_needed(click, truth.regions[organ], truth.grid, count)

    def fill(self, name, organ, truth):
        region = truth.regions[organ]
        proxyseg.write_labels(Labels(truth.grid, {organ: on_slices(region, drawn_slices(region))}), self.file)
        self.client.infer("mai", name, {"selected_label_name": organ}, str(self.file))

    def submit(self, name, grid, regions):
        """The annotator brushes away whatever error is left."""
        proxyseg.write_labels(Labels(grid, regions), self.file)
        self.client.save_label(name, str(self.file), "final", {})

    def train(self, kind, minutes):
        self.client.train_start(kind, {"minutes": minutes})
        while self.client.train_status(check_if_running=True):
            time.sleep(2)
        assert (status := self.client.train_status())["status"] == "DONE", (
            f"{status}\n{self.server.log[-3000:]}"
        )
        report = json.loads(Registry(find_workspace(self.studies)).all()[-1]["report"])
        print(f"{kind}, {minutes} minutes: {in_words(report)} Agreement: {report['agreement']}\n", flush=True)
        return report

    def scores(self, kind, unseen, organs=None):
        """Each organ's mean on patients that the site does not have."""
        tables = []
        for scan, truth in unseen:
            truths = {
                name: each for name, each in truth.upright().present.items() if name in (organs or [name])
            }
            tables.append(
                examine(kind, proxyseg.open_scan(scan, models=self.models, workspace=self.studies), truths)
            )
        return {organ: np.mean([each[organ] for each in tables if organ in each]) for organ in tables[0]}

    def effort(self, unseen):
        counts = []
        for scan, truth in unseen:
            opened = proxyseg.open_scan(scan, workspace=self.studies)
            for organ, region in truth.present.items():

                def click(*clicks, opened=opened, organ=organ):
                    return opened.click(*clicks, organ=organ).regions[organ]

                counts.append(clicks_needed(click, region, truth.grid, MOST_CLICKS))
        return float(np.mean(counts))


def clicks_needed(click, truth, grid, count):
    return len(annotate(click, truth.deepest(grid.spacing)[::-1], truth, grid, count, ENOUGH))


@contextmanager
def site_with(cases, models=None):
    with TemporaryDirectory() as scratch:
        (studies := Path(scratch, "studies")).mkdir()
        for case in cases:
            shutil.copy(case.image, studies / f"{case.name}.nii.gz")
        with Server(studies, own_command=True, models=models) as server:
            yield Site(server, studies, cases, models)


def mean(scores):
    return float(np.mean(list(scores.values())))


def annotate_mr(site, strategy, count):
    """Clicks an organ, for each case."""
    efforts = []
    for _ in range(count):
        name, truth = site.next_case(strategy)
        if any(kind == "segmenter" for kind, _ in Registry(find_workspace(site.studies)).serving()):
            site.client.infer("auto", name, {})
        efforts.append(np.mean([site.click(name, organ, truth) for organ in truth.present]))
        for organ in truth.present:
            site.fill(name, organ, truth)
        site.submit(name, truth.grid, truth.present)
    return efforts


def new_modality(cases, unseen, plot):
    with site_with(cases) as site:
        efforts, mai = {0: site.effort(unseen)}, mean(site.scores("mai", unseen))
        own = annotate_mr(site, "useful", 4)
        site.train("segmenter", 5)
        efforts[4], early = site.effort(unseen), mean(site.scores("segmenter", unseen))
        own += annotate_mr(site, "useful", 4)
        site.train("segmenter", 10)
        print(scores := site.scores("segmenter", unseen), flush=True)
        site.train("refiner", 3)
        efforts[8] = site.effort(unseen)
        site.train("mai", 5)
        mai_after = mean(site.scores("mai", unseen))
    axes = (figure := Figure((6, 3.4), layout="constrained")).add_subplot()
    axes.plot(*zip(*efforts.items(), strict=True), "o-", label="Three unseen patients")
    axes.plot(range(len(own)), own, "s:", label="The next case")
    axes.set(xlabel="MR cases submitted", ylabel=f"Clicks an organ to reach Dice {ENOUGH}", ylim=(0, None))
    axes.legend()
    figure.savefig(plot)
    return [
        ["MR `auto` after 8 cases and 15 minutes", mean(scores), 0.8, 0.9],
        [
            "Clicks an organ on MR: after 0, 4 and 8 cases",
            ", ".join(f"{n:.1f}" for n in efforts.values()),
            "half",
            "a quarter",
        ],
        ["`mai` on MR: before; after 8 cases", f"{mai:.3f}; {mai_after:.3f}", "+0.02", "+0.05"],
        ["MR `auto` after 4 cases chosen as `useful`", early, "", ""],
    ]


def at_random(cases, unseen):
    with site_with(cases) as site:
        annotate_mr(site, "random", 4)
        site.train("segmenter", 5)
        return [
            ["MR `auto` after 4 cases chosen at `random`", mean(site.scores("segmenter", unseen)), "", ""]
        ]


def livers_only(cases, unseen):
    """With a margin, as a site's own convention, so that there is something to learn."""
    with site_with(cases[:5]) as site:
        before = site.scores("segmenter", unseen)
        for _ in range(5):
            name, truth = site.next_case("first")
            liver = truth["liver"]
            wider = ndimage.maximum_filter(liver, (1, 7, 7)) & (truth.flatten() == 0)
            site.submit(name, truth.grid, {"liver": Region.of(liver | wider)})
        promoted, after = site.train("segmenter", 3)["passed"], site.scores("segmenter", unseen)
    print({organ: (round(before[organ], 3), round(after[organ], 3)) for organ in before})
    loss, organ = max((before[organ] - after[organ], organ) for organ in before if organ != "liver")
    state = "promoted" if promoted else "not promoted"
    return [[f"After 5 liver-only cases ({state}): worst loss, {organ}", loss, "under 0.01", "none"]]


def wrong_labels(cases, unseen):
    """New patients teach and judge in turn, so every other one gets liver and spleen swapped."""
    with site_with(cases[:4]) as site:
        wrong = []
        for number in range(4):
            name, truth = site.next_case("first")
            organs = ("liver", "spleen")[:: 1 if number % 2 else -1]
            wrong += [name] * (number % 2 == 0)
            site.submit(
                name, truth.grid, dict(zip(organs, map(truth.regions.get, ("liver", "spleen")), strict=True))
            )
        report = site.train("segmenter", 1.5)
    named = (
        "exactly those named" if sorted(report["suspects"]) == wrong else f"named {list(report['suspects'])}"
    )
    return [
        [
            "A round of wrong labels",
            f"{'' if report['passed'] else 'not '}promoted; {named}",
            "not promoted",
            "named",
        ]
    ]


def new_landmark(cases, unseen):
    with site_with(cases) as site:
        for _ in cases:
            name, truth = site.next_case("first")
            site.click(name, "stomach", truth, 1)
            site.submit(name, truth.grid, {"stomach": truth.regions["stomach"]})
        site.train("locator", 4)
        inside = site.scores("locator", unseen, ["stomach"])["stomach"]
    return [
        [f"A locator for the stomach, from {len(cases)} clicks: seed inside", f"{inside:.0%}", "75%", "95%"]
    ]


def new_structure(cases, unseen, models):
    with site_with(cases[:8], models) as site:
        before = site.scores("mai", unseen, ["pancreas"])["pancreas"]
        for _ in range(8):
            name, truth = site.next_case("first")
            site.fill(name, "pancreas", truth)
            site.submit(name, truth.grid, {"pancreas": truth.regions["pancreas"]})
        site.train("mai", 6)
        after = site.scores("mai", unseen, ["pancreas"])["pancreas"]
    return [["`mai` on a pancreas: before; after 8 cases", f"{before:.3f}; {after:.3f}", "+0.02", "+0.05"]]


def while_training(cases, unseen):
    with site_with(cases[:4]) as site:
        for _ in range(4):
            name, truth = site.next_case("first")
            site.submit(name, truth.grid, {"liver": truth.regions["liver"]})
        centre, rng = truth.regions["liver"].deepest(truth.grid.spacing)[::-1], np.random.default_rng(0)

        def corrections():
            points = (np.add(centre, (*rng.integers(-25, 25, 2), 0)).tolist() for _ in range(21))
            asks = ({"foreground": [centre], "background": [point]} for point in points)
            return statistics.median(
                timed(lambda ask=ask: site.client.infer("click", name, ask)) for ask in asks
            )

        idle = corrections()
        site.client.train_start("segmenter", {"minutes": 5})
        while not site.client.info()["train_stats"]["segmenter"]["epoch"]:
            time.sleep(1)
        busy = corrections()
    return [
        ["A click during training, against idle", f"{busy / idle:.2f} times ({idle:.3f} s)", "2 times", ""]
    ]


def split(folder, names):
    scans = read_dataset(folder).scans
    return [each for each in scans if each.name not in names], [
        each.read() for each in scans if each.name in names
    ]


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--mr", type=Path, required=True, help="labelled MR in nnU-Net's raw layout")
    parser.add_argument("--mr-cases", nargs="+", required=True)
    parser.add_argument("--plot", type=Path, default="effort.svg")
    parser.add_argument("--models", type=Path, help="with a mai that has never seen a pancreas")
    on_mr, on_ct = (
        (new_modality, at_random),
        (livers_only, wrong_labels, new_landmark, new_structure, while_training),
    )
    trials = {trial.__name__: trial for trial in on_mr + on_ct}
    parser.add_argument("--only", nargs="+", choices=trials, default=trials)
    options = parser.parse_args()
    print_machine()
    for trial in map(trials.get, options.only):
        data = (
            split(options.mr, options.mr_cases) if trial in on_mr else split(options.dataset, options.cases)
        )
        further = {new_modality: [options.plot], new_structure: [options.models]}.get(trial, [])
        print_markdown([["", "Measured", "Floor", "Aim"], *trial(*data, *further)])
