"""What is learned from a submitted case, whom it is offered to, and how it is exported."""

import json
import shutil

import numpy as np
import pytest
import requests
from monailabel.client import MONAILabelClient

import proxyseg
from harness import Server
from proxyseg.lib.api.lessons import submitted_lesson
from proxyseg.lib.engine.losses import UNSURE
from proxyseg.lib.imaging.files.dataset import read_dataset
from proxyseg.lib.workspace.database import open_workspace
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import Submitted
from support import (
    block,
    cli,
    deepest,
    eventually,
    itk_array,
    labels_of,
    save,
    submit,
    tiny_scan,
    write_series,
)


def lesson_of(studies, name):
    library = Studies.of(studies)
    case = eventually(lambda: next((each for each in Submitted(library).noted() if each.scan == name), None))
    return case, submitted_lesson(library, case)


def test_feedback_is_joined_to_the_submitted_label(server, studies, scan, truth, tmp_path):
    save(studies / "taught.nii.gz", scan.voxels + 1, scan.grid)
    client, slices = MONAILabelClient(server.url, str(tmp_path)), np.arange(60)[:, None, None]
    predicted = itk_array(client.infer("auto", "taught", {})[0])
    kept, undone, astray = (deepest(truth[organ]) for organ in ("spleen", "stomach", "aorta"))
    for clicks in ([kept], [kept, undone], [kept, astray]):
        client.infer("click", "taught", {"foreground": clicks})
    drawn = labels_of(scan.grid, stomach=truth["stomach"] & (slices % 4 == 0))
    proxyseg.write_labels(drawn, path := tmp_path / "label.seg.nrrd")
    advice = client.infer("interpolate", "taught", {"selected_label_name": "stomach"}, str(path))[1]
    final = labels_of(
        scan.grid,
        liver=predicted == 1,
        spleen=truth["spleen"],
        stomach=truth["stomach"],
        aorta=truth["aorta"] & (slices < 20),
        pancreas=truth["pancreas"] & (slices % 3 == 0),
        gallbladder=predicted < 0,
        Segment_1=truth["kidney_left"],
    )
    proxyseg.write_labels(final, path)
    assert "must be a list" in submit(server, "taught", path, partly_contoured="aorta").text
    submit(server, "taught", path, partly_contoured=["Aorta"]).raise_for_status()

    case, lesson = lesson_of(studies, "taught")
    assert {name: marks.can_judge for name, marks in case.organs.items()} == {
        "liver": False, "spleen": True, "stomach": True, "aorta": False,
    }  # fmt: skip
    liver, spleen, stomach = (lesson.organs[name] for name in ("liver", "spleen", "stomach"))
    assert liver.trust < spleen.trust == 1 and not liver.corrected
    assert spleen.click == tuple(kept[::-1]) and stomach.click is None
    assert 0 < spleen.corrected.size <= np.count_nonzero(truth["spleen"] != (predicted == 2))
    assert list(stomach.drawn) == advice["drawn_slices"]
    labelmap = lesson.labelmap(("aorta",))
    assert (labelmap[20:] == UNSURE).all() and (labelmap[:20] != UNSURE).all()


@pytest.fixture
def library(tmp_path):
    (folder := tmp_path / "studies").mkdir()
    return Studies(str(folder), open_workspace(str(folder)))


def label(library, name, **masks):
    grid = library.open(name)[1].grid
    masks = masks or {"liver": block(grid.shape)}
    proxyseg.write_labels(labels_of(grid, **masks), path := library.store.root.parent / "label.seg.nrrd")
    library.save_label(name, path, "final", {}, "tester")
    return Submitted(library).cases()[-1]


def test_a_patients_scans_stay_on_one_side_for_good(library):
    root, scans = library.store.root, [tiny_scan(seed) for seed in range(12)]
    for name, scan in zip(("a", "sub-07_pre", "sub-07_post", "b"), scans, strict=False):
        save(root / f"{name}.nii.gz", scan.voxels, scan.grid)
    shutil.copy(root / "a.nii.gz", root / "copy.nii.gz")
    for name, scan in zip(("arterial", "portal"), scans[4:], strict=False):
        write_series(scan, root / name, PatientID="P9")
    names = ("a", "sub-07_pre", "copy", "sub-07_post", "b", "arterial", "portal")
    sides = {name: label(library, name).held_out for name in names}
    assert [name for name in names if sides[name]] == ["sub-07_pre", "sub-07_post", "arterial", "portal"]
    for number, scan in enumerate(scans[6:]):
        save(root / f"later{number}.nii.gz", scan.voxels, scan.grid)
        assert not label(library, f"later{number}").held_out
    assert {name: label(library, name).held_out for name in reversed(names)} == sides


def test_the_export_marks_what_nobody_drew_and_can_be_read_back(library, capsys, tmp_path):
    shape = tiny_scan().grid.shape
    for seed, organs in enumerate(({"liver": block(shape), "bladder": block(shape, start=6)}, {})):
        save(library.store.root / f"{seed}.nii.gz", (scan := tiny_scan(seed)).voxels, scan.grid)
        label(library, str(seed), **organs)
    out, livers = tmp_path / "all", tmp_path / "livers"
    assert cli(capsys, "export", library.store.root, "-o", out)[0] == 0
    assert json.loads((out / "dataset.json").read_text())["labels"] == {
        "background": 0, "liver": 1, "bladder": 2, "ignore": 3,
    }  # fmt: skip
    both, one = (itk_array(path) for path in sorted(out.glob("labelsTr/*")))
    assert (both == block(shape) + block(shape, 2, 6)).all() and (one == np.where(block(shape), 1, 3)).all()
    assert (read_dataset(out).scans[1].read()[0].voxels == scan.voxels).all()
    assert "not empty" in cli(capsys, "export", library.store.root, "-o", out)[2]
    assert cli(capsys, "export", library.store.root, "-o", livers, "--organs", "Liver")[0] == 0
    assert [(itk_array(path) == block(shape)).all() for path in livers.glob("labelsTr/*")] == [True, True]


def test_the_next_case_and_a_sites_own_list(scan, truth, tmp_path):
    noise = np.random.default_rng(0).normal(0, 1, scan.grid.shape)
    for name, voxels in {"a": scan.voxels, "b": scan.voxels + noise, "c": scan.voxels + 90 * noise}.items():
        save(tmp_path / "studies" / f"{name}.nii.gz", voxels.astype(np.int16), scan.grid)
    with Server(tmp_path / "studies", True, labels="Spleen, bladder; liver") as server:
        info = requests.get(f"{server.url}/info/").json()
        assert info["labels"] == ["spleen", "bladder", "liver"]
        assert info["models"]["auto"]["labels"] == {"spleen": 1, "liver": 2}
        submit(server, "a", save(tmp_path / "label.nii.gz", 3 * truth["liver"].astype(np.uint8), scan.grid))
        assert list(lesson_of(tmp_path / "studies", "a")[0].organs) == ["liver"]
        assert requests.post(f"{server.url}/scoring/usefulness?run_sync=true").json()["status"] == "DONE"

        def offered(strategy, annotator):
            return (
                requests.post(f"{server.url}/activelearning/{strategy}", json={"client_id": annotator})
                .json()
                .get("id")
            )

        assert [offered("useful", "one"), offered("first", "two"), offered("random", "three")] == [
            "c",
            "b",
            None,
        ]
        assert offered("uncertain", "one") == "c"
