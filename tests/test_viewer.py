"""The annotation loop in OHIF, in Chromium. What counts is what the server has stored."""

import gzip

import numpy as np
import pydicom
import pytest
import requests
from scipy.spatial.transform import Rotation

import proxyseg
from browser import LOADED, Viewer, chromium
from harness import Server
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.volume import Volume
from support import (
    deepest,
    dice,
    eventually,
    labels_in,
    reoriented,
    save,
    store,
    stored_label,
    tool,
    write_series,
)

MARKUP = "<img src=x onerror=alert(1)>"
FEET_FIRST = (0, 1, 2), (0, 2)


@pytest.fixture(scope="module")
def browser():
    with chromium(tool("chromium")) as running:
        yield running


@pytest.fixture
def viewer(browser):
    yield (opened := Viewer(browser))
    opened.page.close()
    assert not opened.errors
    assert not [url for url in opened.requests if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))]


def centre(truth, organ):
    return truth.grid.to_world(np.array(deepest(truth[organ])[::-1]))


def stored(server, image, scan, folder):
    return proxyseg.read_labels(stored_label(server, image, folder), scan)


@pytest.mark.parametrize("source", ["folder", "archive"])
def test_the_whole_loop(source, viewer, scan, truth, opened, orthanc, tmp_path):
    if source == "folder":
        turned, ids = reoriented(scan, (2, 0, 1), (0, 1)), [MARKUP, "other"]
        for name in ids:
            studies = save(tmp_path / "studies" / f"{name}.nii.gz", turned.voxels, turned.grid).parent
    else:
        folders = (
            write_series(reoriented(scan, *FEET_FIRST), tmp_path / name, PatientPosition="FFS")
            for name in "ab"
        )
        studies, ids = orthanc.web, [store(orthanc, folder.iterdir()) for folder in folders]
    with Server(studies, True, workspace=tmp_path / "workspace") as server:
        page, liver = viewer.open(server.url).page, centre(truth, "liver")
        image = page.evaluate("proxyseg.session.scan.id")
        viewer.select("spleen")
        viewer.click(centre(truth, "spleen"))
        clicked = viewer.volume("spleen")
        viewer.click(centre(truth, "spleen") + (0, 6, 15), negative=True)
        assert 0 < viewer.volume("spleen") < clicked
        viewer.press("Undo")
        assert viewer.volume("spleen") == clicked
        page.keyboard.press("Control+y")
        viewer.settle()
        corrected = viewer.volume("spleen")
        viewer.press("Auto")
        assert viewer.volume("spleen") == corrected < clicked
        assert viewer.shown_at(liver) == [scan.voxels[tuple(deepest(truth["liver"])[::-1])], True]

        page.get_by_label("Add an organ").fill(MARKUP)
        page.keyboard.press("Enter")
        viewer.settle()
        page.keyboard.press("b")
        for height in (-20, 0, 20):
            viewer.stroke(liver + (-10, 0, height), liver + (10, 0, height))
        drawn = viewer.volume(MARKUP)
        viewer.press("Fill between slices")
        filled = viewer.volume(MARKUP)
        assert filled > 1.5 * drawn and page.locator("#proxyseg-panel .slices button").count() == 4
        page.get_by_label("Only partly contoured").dispatch_event("click")
        viewer.settle()

        page.reload()
        assert viewer.wait().volume(MARKUP) == filled and stored_label(server, image, tmp_path) is None
        viewer.press("Submit")
        label = stored(server, image, scan, tmp_path)
        assert (label["liver"] == opened.segment()["liver"]).mean() > 0.9999
        assert dice(label["spleen"], truth["spleen"]) > 0.8 and label.volumes_ml[MARKUP] == pytest.approx(
            filled, abs=0.06
        )
        assert np.abs(scan.grid.to_world(np.argwhere(label[MARKUP])).mean(0) - liver).max() < 3
        assert source == "folder" or len(labels_in(orthanc, image)) == 1

        page.reload()
        viewer.wait().select(MARKUP)
        assert viewer.volume(MARKUP) == filled and page.get_by_label("Only partly contoured").is_checked()
        with page.expect_download() as download:
            page.get_by_label("Download").select_option("seg.nrrd" if source == "folder" else "rtstruct")
        download.value.save_as(path := tmp_path / f"download{'.seg.nrrd' if source == 'folder' else '.dcm'}")
        viewer.press("Clear")
        page.locator("#proxyseg-panel input[type=file]").set_input_files(path)
        page.get_by_text("Loaded").wait_for()
        viewer.settle()
        assert viewer.volume(MARKUP) == filled

        viewer.select("bowel")
        viewer.press("Fill between slices")
        assert "No slice of bowel is drawn" in page.locator("#proxyseg-panel [role=alert]").text_content()
        with page.expect_navigation():
            page.keyboard.press("n")
        assert {image, viewer.wait().page.evaluate("proxyseg.session.scan.id")} == set(ids)


def test_an_oblique_scan_is_painted_where_it_is_clicked(viewer, server, studies, scan, truth, tmp_path):
    affine = scan.grid.affine.copy()
    affine[:3] = Rotation.from_euler("xz", (12, 9), degrees=True).as_matrix() @ affine[:3]
    tilted, voxel = (
        Volume(scan.voxels, Grid(scan.grid.shape, affine)),
        np.array(deepest(truth["spleen"])[::-1]),
    )
    write_series(tilted, studies / "oblique")
    viewer.open(f"{server.url}/viewer/open?image=oblique").page.keyboard.press("b")
    viewer.stroke(*[tilted.grid.to_world(voxel)] * 2)
    viewer.press("Submit")
    dab = np.argwhere(stored(server, "oblique", tilted, tmp_path)["liver"])
    assert set(dab[:, 0]) == {voxel[0]} and dab.mean(0) == pytest.approx(voxel, abs=0.5)
    assert viewer.shown_at(tilted.grid.to_world(voxel)) == [scan.voxels[tuple(voxel)], True]


@pytest.mark.parametrize("kind", ["nifti", "dicom"])
def test_the_stock_panel_paints_the_right_anatomy(kind, viewer, server, studies, scan, truth):
    name = f"stock-{kind}"
    if kind == "nifti":
        save(studies / f"{name}.nii.gz", (turned := reoriented(scan, (0, 2, 1), (0,))).voxels, turned.grid)
        uid = requests.get(f"{server.url}/viewer/open?image={name}").url.split("UIDs=")[1].split("&")[0]
    else:
        folder = write_series(reoriented(scan, *FEET_FIRST), studies / name)
        uid = pydicom.dcmread(folder / "000.dcm").StudyInstanceUID
        requests.get(f"{server.url}/datastore/")
    page = viewer.page
    page.goto(f"{server.url}/ohif/monai-label?StudyInstanceUIDs={uid}")
    page.wait_for_function(LOADED, polling=100)
    page.locator(".settingsTable .actionButton").dispatch_event("click")
    page.wait_for_function("cornerstone.cache.getVolumes().length > 1", polling=100)

    def painted(organ):
        return page.evaluate(
            """(place) => {
              const { imageData, voxelManager } = services.segmentationService.getLabelmapVolume("1");
              const value = voxelManager.getAtIJKPoint(Array.from(imageData.worldToIndex(place), Math.round));
              return services.segmentationService.getSegmentation("1").segments[value]?.label;
            }""",
            centre(truth, organ).tolist(),
        )

    page.locator(".tab", has_text="Auto-Segmentation").locator(".actionButton").dispatch_event("click")
    eventually(lambda: painted("liver"))
    assert [painted(organ) for organ in ("liver", "spleen", "kidney_left")] == [
        "liver",
        "spleen",
        "kidney_left",
    ]
    if kind == "dicom":
        return
    page.get_by_text("Point Prompts").click()
    tab = page.locator(".tab", has_text="Point Prompts")
    tab.get_by_text("bowel", exact=True).click()
    page.mouse.click(*viewer.point_at(centre(truth, "spleen"), "mpr-axial"))
    page.wait_for_function(
        "cornerstoneTools.annotation.state.getAllAnnotations().some((a) => /Probe/.test(a.metadata.toolName))"
    )
    with page.expect_response(lambda reply: "/infer/click" in reply.url) as clicked:
        tab.locator(".actionButton").first.dispatch_event("click")
    found = np.frombuffer(gzip.decompress(clicked.value.body().split(b"\n\n", 1)[1]), np.uint8)
    assert dice(found.reshape(scan.grid.shape) == 1, truth["spleen"]) > 0.8
