"""A DICOMweb archive as the studies, against real Orthanc."""

import numpy as np
import pytest
import requests

import proxyseg
from harness import Server
from proxyseg.lib.workspace import archive
from proxyseg.lib.workspace.database import Workspace
from proxyseg.lib.workspace.studies import Studies
from support import (
    block,
    eventually,
    itk_array,
    labels_in,
    labels_of,
    listing,
    save,
    store,
    stored_label,
    submit,
    tiny_scan,
    write_series,
)

TINY = tiny_scan()
# No liver, so that names would shift if they went by position.
DRAWN = block(TINY.grid.shape, 2) + block(TINY.grid.shape, 4, start=6)


@pytest.fixture
def series(orthanc, tmp_path):
    return store(orthanc, write_series(TINY, tmp_path / "ct").iterdir())


@pytest.fixture(scope="module")
def server(orthanc, series_folder, tmp_path_factory):
    phantom, workspace = store(orthanc, series_folder.iterdir()), tmp_path_factory.mktemp("workspace")
    with Server(orthanc.web, workspace=workspace) as running:
        running.phantom, running.workspace = phantom, workspace
        yield running


def test_nothing_is_downloaded_until_a_scan_is_wanted(server, opened):
    assert server.phantom in listing(server)["objects"] and not list((server.workspace / "cache").iterdir())
    reply = requests.post(f"{server.url}/infer/auto", params={"image": server.phantom, "output": "json"})
    assert reply.json()["volumes_ml"] == pytest.approx(opened.segment().volumes_ml, abs=0.01)


def test_a_submit_reaches_the_archive_and_another_workspace(server, orthanc, series, tmp_path):
    for drawn in (DRAWN & 2, DRAWN):
        assert (
            submit(server, series, save(tmp_path / "label.nii", drawn, TINY.grid), client_id="ann").json()[
                "unsent"
            ]
            == 0
        )
    assert "final" in listing(server)["objects"][series]["labels"]
    names = sorted([each.SegmentLabel for each in seg.SegmentSequence] for seg in labels_in(orthanc, series))
    assert names == [["spleen"], ["spleen", "kidney_left"]]

    elsewhere = Studies(orthanc.web, Workspace(tmp_path / "elsewhere"))
    version = elsewhere.label(series, "final")
    assert version["author"] == "ann" and np.array_equal(
        itk_array(elsewhere.db.folder / version["file"]), DRAWN
    )


def test_labels_can_go_back_as_rtstruct(orthanc, series, tmp_path):
    here = Studies(orthanc.web, Workspace(tmp_path / "here"), archive=archive.ArchiveSettings("rtstruct"))
    here.save_label(series, save(tmp_path / "label.nii", DRAWN, TINY.grid), "final", {}, "ann")
    here.send_unsent()
    (structures,) = labels_in(orthanc, series, "RTSTRUCT")
    assert [roi.ROIName for roi in structures.StructureSetROISequence] == ["spleen", "kidney_left"]
    assert not structures.file_meta.TransferSyntaxUID.is_implicit_VR
    elsewhere = Studies(orthanc.web, Workspace(tmp_path / "elsewhere"))
    assert np.array_equal(itk_array(elsewhere.db.folder / elsewhere.label(series, "final")["file"]), DRAWN)


def test_other_segs_are_not_ground_truth(server, orthanc, series, tmp_path):
    proxyseg.write_labels(labels_of(TINY.grid, liver=DRAWN > 0), tmp_path / "seg.dcm", tmp_path / "ct")
    seg = store(orthanc, [tmp_path / "seg.dcm"])
    objects = listing(server)["objects"]
    assert not objects[series]["labels"] and seg not in objects


@pytest.mark.parametrize("opened_before", [True, False])
def test_a_submit_waits_while_the_archive_is_down(opened_before, server, orthanc, series, tmp_path):
    assert series in listing(server)["objects"]
    if opened_before:
        requests.get(f"{server.url}/datastore/image", {"image": series}).raise_for_status()
    orthanc.kill()
    try:
        (tmp_path / "junk.nii").write_text("junk")
        assert submit(server, series, tmp_path / "junk.nii").status_code == 400
        assert submit(server, series, save(tmp_path / "label.nii", DRAWN, TINY.grid)).json()["unsent"] == 1
        assert "final" in listing(server)["objects"][series]["labels"]
    finally:
        orthanc.start()
    eventually(lambda: requests.get(f"{server.url}/info/").json()["datastore"]["unsent"] == 0)
    assert len(labels_in(orthanc, series)) == 1
    assert np.array_equal(itk_array(stored_label(server, series, tmp_path)), DRAWN)


def test_lists_are_paged(orthanc, monkeypatch, tmp_path):
    stored = {
        store(orthanc, write_series(tiny_scan(shape=(3, 4, 4)), tmp_path / str(n)).iterdir())
        for n in range(5)
    }
    monkeypatch.setattr(archive, "PAGE", 2)
    studies = Studies(orthanc.web, Workspace(tmp_path / "workspace"))
    studies.store.refresh()
    assert stored <= set(studies.catalogue.ids())
