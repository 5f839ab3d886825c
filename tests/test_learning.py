"""The whole loop at toy size: annotate, submit, train, judge, promote, serve."""

import json
import shutil

import psutil
import pytest
import requests
import torch
from monailabel.client import MONAILabelClient

import phantom
import proxyseg
from harness import Server
from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.api.models import SiteModels
from proxyseg.lib.cli.arguments import KIND_NAMES
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.models import save_model
from proxyseg.lib.engine.unet import SUBPIXELS
from proxyseg.lib.learning.candidate import Candidate
from proxyseg.lib.learning.syllabus import syllabuses
from proxyseg.lib.learning.verdict import Evidence, decide
from proxyseg.lib.methods.auto.plan import Budget, Fingerprint, make_plan
from proxyseg.lib.workspace.database import open_workspace
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import Submitted
from support import SMALL, cli, deepest, dice, eventually, itk_array, labels_of, submit

PATIENTS = [f"phantom{number}_0000" for number in range(1, 5)]
UNSEEN = "phantom5_0000"
# In the trainer's process a step takes a second, so that what it learns does not depend on the machine.
COUNTED_CLOCK = """
import itertools, sys, types
if "proxyseg.lib.learning.worker" in sys.orig_argv:
    from proxyseg.lib.engine import loop
    loop.time = types.SimpleNamespace(monotonic=itertools.count().__next__)
"""


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    phantom.write_dataset(folder := tmp_path_factory.mktemp("five"), range(1, 6), SMALL)
    return folder


@pytest.fixture(scope="module")
def toy_models(tmp_path_factory):
    """A small segmenter that finds nothing, and has never heard of a liver."""
    torch.manual_seed(0)
    fingerprint = Fingerprint("CT", (5, 3, 2.8), (300, 230, 310), (-125, 275))
    plan = make_plan(fingerprint, ("aorta",), Budget(40_000, 24**3, 2, (16, 16, 32)))
    network = plan.build()
    network.head.bias.data[SUBPIXELS:] = -10
    save_model((folder := tmp_path_factory.mktemp("toy")) / "segmenter", plan, network)
    return folder


@pytest.fixture
def site(phantoms, tmp_path):
    return shutil.copytree(phantoms / "imagesTr", tmp_path / "studies")


def true_labels(phantoms, name):
    return proxyseg.read_labels(phantoms / "labelsTr" / f"{name.removesuffix('_0000')}.nii.gz")


def liver_file(phantoms, name, folder):
    truth = true_labels(phantoms, name)
    proxyseg.write_labels(labels_of(truth.grid, liver=truth["liver"]), path := folder / "liver.seg.nrrd")
    return path


def workers(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    return [
        each
        for each in children
        if each.status() != "zombie" and "learning.worker" in " ".join(each.cmdline())
    ]


def liver_dice(client, phantoms):
    path, params = client.infer("auto", UNSEEN, {})
    found = itk_array(path) == params["label_names"].get("liver", -1)
    return dice(found, true_labels(phantoms, UNSEEN)["liver"]), params["made_by"]


def test_submitted_cases_improve_what_is_served_with_nobody_asking(
    site, phantoms, toy_models, capsys, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(COUNTED_CLOCK)
    counted = {"PYTHONPATH": str(tmp_path)}
    with Server(site, True, counted, auto_train=None, train_minutes=5, models=toy_models) as server:
        client = MONAILabelClient(server.url, str(tmp_path))
        before, old = liver_dice(client, phantoms)
        clicking = {"foreground": [deepest(true_labels(phantoms, UNSEEN)["spleen"])]}
        sitting = client.create_session(str(site / f"{UNSEEN}.nii.gz"))["session_id"]
        client.infer("click", "", clicking, session_id=sitting)
        for name in PATIENTS[:3]:
            submit(server, name, liver_file(phantoms, name, tmp_path)).raise_for_status()
        refused = requests.post(f"{server.url}/train/segmenter", json={"minutes": 1})
        assert refused.status_code == 400 and "2 to learn from and 1 to judge by" in refused.text

        submit(server, PATIENTS[3], liver_file(phantoms, PATIENTS[3], tmp_path)).raise_for_status()
        eventually(lambda: client.info()["train_stats"]["segmenter"].get("epoch"), 120, every=1)
        assert client.train_status()["status"] == "RUNNING" and workers(server)[0].nice() == 19
        assert requests.post(f"{server.url}/train/mai").status_code == 429
        details = eventually(lambda: client.train_status()["details"][1:], 240, every=1)
        assert "serves now" in details[0]
        summary = client.info()["train_stats"]["segmenter"]["summary"]
        assert client.train_stop()["status"] == "STOPPED" and not workers(server)
        assert summary.startswith("learned from 2 cases; liver 0.00 to 0.")

        after, new = liver_dice(client, phantoms)
        assert before == 0 and after > 0.7 and new != old
        assert old in client.infer("click", "", clicking, session_id=sitting)[1]["made_by"]
        assert proxyseg.segment(site / f"{UNSEEN}.nii.gz", workspace=site).made_by == new

        (report,) = json.loads(cli(capsys, "models", site, "--json")[1])
        assert (report["trained_on"], report["judged_on"]) == (PATIENTS[::2], PATIENTS[1::2])
        assert cli(capsys, "models", site, "--roll-back", "segmenter")[0] == 0
        assert liver_dice(client, phantoms) == (0, old)
        assert "pinned" in cli(capsys, "models", "--workspace", site, "--pin", report["version"])[1]
        assert liver_dice(client, phantoms) == (after, new)
        eventually(lambda: not list(site.glob(".proxyseg/runs/*")))


def test_training_outlives_a_crash_and_ends_with_the_server(site, phantoms, toy_models, tmp_path):
    with Server(site, True, models=toy_models) as server:
        for name in PATIENTS:
            submit(server, name, liver_file(phantoms, name, tmp_path)).raise_for_status()
        for bad in (0, "soon", True, 1e9):
            assert "minutes must be" in requests.post(f"{server.url}/train/mai", json={"minutes": bad}).text
        started = requests.post(f"{server.url}/train/", json={"segmenter": {"minutes": "5"}}).json()
        assert list(started) == list(KIND_NAMES) == list(KINDS)
        (first,) = eventually(lambda: workers(server))
        first.kill()
        (second,) = eventually(lambda: [each for each in workers(server) if each != first])
    eventually(lambda: not second.is_running() or second.status() == "zombie")
    with Server(site, True, models=toy_models) as server:
        eventually(lambda: workers(server))
        status = requests.get(f"{server.url}/train/").json()
        assert (status["id"], status["status"]) == (started["segmenter"]["result"]["id"], "RUNNING")


@pytest.fixture
def library(site, phantoms, tmp_path):
    studies = Studies(str(site), open_workspace(str(site)))
    for name in PATIENTS:
        studies.save_label(name, liver_file(phantoms, name, tmp_path), "final", {}, "tester")
    return studies


def candidate_of(kind, library, folder, models=None):
    site = SiteModels(library.db, models)
    (syllabus,) = syllabuses(kind, Submitted(library).cases(), site.current(), site.registry)
    return Candidate(library, site.current(), syllabus, folder / "run")


@pytest.mark.parametrize("kind", ["refiner", "locator", "mai", "decnet"])
def test_every_trainer_is_judged_on_held_out_patients(kind, library, toy_models, tmp_path):
    report = candidate_of(kind, library, tmp_path, toy_models).run(0.01, lambda progress: None)
    (before, after), serving = report["scores"]["liver"], SiteModels(library.db).registry.serving()
    assert before > 0.7 and report["judged_on"] == PATIENTS[1::2]
    assert report["serves"] == report["passed"] == bool(serving) and (after > before or not serving)
    case = Case.load(tmp_path / "run/cases/00000")
    assert (case.organs["liver"].click is not None, case.labels.any()) == (
        kind == "locator",
        kind != "locator",
    )


def test_wrong_labels_are_named_and_left_out_once_they_do_harm(library, phantoms, tmp_path):
    Submitted(library).cases()
    truth = true_labels(phantoms, PATIENTS[0])
    proxyseg.write_labels(labels_of(truth.grid, liver=truth["stomach"]), path := tmp_path / "wrong.seg.nrrd")
    library.save_label(PATIENTS[0], path, "final", {}, "tester")
    report = candidate_of("segmenter", library, tmp_path).run(0.01, lambda progress: None)
    assert not report["passed"] and list(report["suspects"]) == [PATIENTS[0]]
    # What nobody drew is taught as the serving model sees it.
    case = Case.load(tmp_path / "run/cases/00001")
    assert (case.organs["liver"].trust, case.organs["spleen"].trust) == (1, 0.5) and 2 in case.organ_points
    site = SiteModels(library.db)
    for did_harm in (False, True):
        library.db.run("UPDATE models SET report = ?", json.dumps(report | {"did_harm": did_harm}))
        assert (
            bool(syllabuses("segmenter", Submitted(library).cases(), site.current(), site.registry))
            != did_harm
        )


@pytest.mark.parametrize(
    ("labelled", "unlabelled", "new", "has_rival", "objection"),
    [
        ({"liver": (0.90, 0.91)}, {"spleen": (1, 0.97)}, {}, True, None),
        ({"liver": (0.90, 0.903)}, {}, {}, True, "must gain"),
        ({"liver": (0.80, 0.95), "spleen": (0.95, 0.92)}, {}, {}, True, "spleen fell"),
        ({"liver": (0.80, 0.95)}, {"aorta": (1, 0.8)}, {}, True, "aorta, which nobody labelled"),
        ({"bowel": (0, 0.3)}, {}, {"bowel": 2}, True, "new organ bowel"),
        ({"liver": (0, 0.65)}, {}, {"liver": 2}, False, "a first model needs"),
        ({"liver": (0, 0.75)}, {}, {"liver": 2}, False, None),
    ],
)
def test_the_rules_of_promotion(labelled, unlabelled, new, has_rival, objection):
    tables = (
        {organ: {"a": [pair], "b": [pair]} for organ, pair in each.items()} for each in (labelled, unlabelled)
    )
    objections = decide(Evidence(*tables), new, has_rival).objections
    assert [objection in each for each in objections] == ([True] if objection else [])


def test_two_scans_of_one_patient_are_one_judge():
    assert decide(Evidence({"liver": {"a": [(0.5, 0.9), (0.5, 0.9)]}}), {}, True).objections
