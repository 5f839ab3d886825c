"""Inference through a real server, with MONAI Label's own client."""

import gzip
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
import requests
import SimpleITK
from monailabel.client import MONAILabelClient
from monailabel.client.client import MONAILabelClientException

from harness import Server
from proxyseg.lib.api.models import shipped_models
from proxyseg.lib.server.cache import ScanCache
from proxyseg.lib.workspace.catalogue import Source
from support import (
    deepest,
    dice,
    eventually,
    itk_array,
    listing,
    reoriented,
    restored,
    save,
    stored_label,
    tiny_scan,
)

SLICER = {
    "result_extension": ".nrrd",
    "result_dtype": "uint8",
    "result_compress": False,
    "modality": "detect",
}


@pytest.fixture
def client(server, tmp_path):
    return MONAILabelClient(server.url, str(tmp_path), "tester")


def infer(server, model, image, output="json", files=None, **params):
    query = {"image": image, "output": output}
    return requests.post(
        f"{server.url}/infer/{model}", params=query, data={"params": json.dumps(params)}, files=files
    )


def test_info_describes_the_tasks(client):
    models = client.info()["models"]
    assert {name: model["type"] for name, model in models.items()} == {
        "auto": "segmentation",
        "locate_and_grow": "segmentation",
        "decnet": "segmentation",
        "atlas": "segmentation",
        "click": "deepgrow",
        "region_growing": "deepgrow",
        "interpolate": "scribbles",
        "mai": "scribbles",
    }
    assert list(models["auto"]["labels"].items())[::7] == [("liver", 1), ("aorta", 8)]
    assert client.info()["labels"][8] == "bowel" and not client.auth_enabled()


@pytest.mark.parametrize("image", ["scan1", "ward/series"])
def test_auto_answers_as_slicer_expects(image, client, opened, image_file):
    path, params = client.infer("auto", image, dict(SLICER))
    reply = SimpleITK.ReadImage(path)
    assert reply.GetPixelID() == SimpleITK.sitkUInt8
    assert reply.IsSameImageGeometryAs(SimpleITK.ReadImage(image_file), 1e-4)
    assert np.array_equal(itk_array(path), opened.segment().flatten())
    assert params["volumes_ml"] == pytest.approx(opened.segment().volumes_ml, abs=0.01)
    assert params["label_names"]["spleen"] == 2 and params["made_by"] == opened.segment().made_by


def test_a_click_answers_as_slicer_expects(client, opened, truth):
    path, params = client.infer(
        "click",
        "scan1",
        SLICER | {"foreground": [deepest(truth["spleen"])], "background": [], "label": "Spleen"},
    )
    assert np.array_equal(itk_array(path), opened.segment()["spleen"]) and params["label_names"] == {
        "Spleen": 1
    }


def test_ohif_reads_the_bytes_and_may_send_its_mask(server, opened, truth):
    brushed = np.zeros(truth.grid.shape, np.uint8)
    brushed[2, 50:55, 50:55] = 1
    files = {"label": ("label.bin", brushed.tobytes())}
    reply = infer(server, "click", "scan1", "image", files, foreground=[deepest(truth["stomach"])])
    voxels = np.frombuffer(gzip.decompress(reply.content.split(b"\n\n", 1)[1]), np.uint8)
    assert np.array_equal(voxels.reshape(brushed.shape), opened.segment()["stomach"] | brushed)
    assert list(infer(server, "auto", "scan1", label_prompt=[2]).json()["volumes_ml"]) == ["spleen"]


def test_uploads_and_sessions_answer_on_their_own_grid(client, scan, opened, truth, tmp_path):
    orientation = ((1, 2, 0), (0, 2))
    turned = reoriented(scan, *orientation)
    file = str(save(tmp_path / "turned.nii.gz", turned.voxels, turned.grid))
    session = client.create_session(file)["session_id"]
    click = {"foreground": [deepest(restored(truth["spleen"], *orientation))]}
    for how in ({"file": file}, {"session_id": session}):
        path, _ = client.infer("click", "turned", dict(click), **how)
        assert np.array_equal(itk_array(path), restored(opened.segment()["spleen"], *orientation))
    client.remove_session(session)
    with pytest.raises(MONAILabelClientException, match=r"404.*no such session"):
        client.infer("auto", "turned", {}, session_id=session)


def test_a_dicom_scan_can_be_answered_as_seg(server):
    seg = pydicom.dcmread(io.BytesIO(infer(server, "auto", "ward/series", "dicom_seg").content))
    assert [segment.SegmentLabel for segment in seg.SegmentSequence][:2] == ["liver", "spleen"]


@pytest.mark.parametrize(
    ("model", "image", "params", "status", "cause"),
    [
        ("click", "scan1", {"foreground": [[5, -304, 5]]}, 400, "outside the volume"),
        ("click", "scan1", {}, 400, "no click"),
        ("click", "scan1", {"foreground": [[5, 5, 5]], "label": 7}, 400, "structure's name"),
        ("auto", "scan1", {"modality": "MR"}, 400, "knows only CT"),
        ("auto", "scan1", {"modality": "PET"}, 400, "CT or MR"),
        ("auto", "scan1", {"result_extension": "/../x"}, 400, "result_extension"),
        ("auto", "scan1", {"save_label": True, "label_tag": "final"}, 400, "and no other"),
        ("auto", "nobody", {}, 404, "no image 'nobody'"),
        ("auto", "", {}, 400, "no image"),
        ("magic", "scan1", {}, 404, "no model 'magic'"),
    ],
)
def test_bad_requests_get_their_cause_and_write_nothing(model, image, params, status, cause, server, studies):
    reply = infer(server, model, image, **params)
    assert reply.status_code == status and cause in reply.json()["detail"]
    assert not listing(server)["objects"]["scan1"]["labels"]
    eventually(lambda: not list((studies / ".proxyseg" / "tmp").iterdir()))


def test_bad_uploads_get_their_cause(server):
    assert "corrupt" in infer(server, "auto", "", files={"file": ("a.nii.gz", b"junk")}).json()["detail"]
    reply = requests.post(f"{server.url}/infer/auto?image=scan1", data={"params": "{oops"})
    assert reply.status_code == 400 and "not valid JSON" in reply.text
    assert infer(server, "auto", "", files={"file": ("a.nii", bytes(17 << 20))}).status_code == 413


def test_no_request_can_name_a_file_of_the_server(server, image_file, scan, tmp_path):
    (raw := tmp_path / "secret.raw").write_bytes(scan.voxels.tobytes())
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 128 120 60\nendian: little\nencoding: raw\n"
    header += f"data file: {raw}\n\n"
    replies = [
        infer(server, "auto", str(image_file)),
        infer(server, "auto", "../" + image_file.name),
        requests.post(
            f"{server.url}/infer/auto?image=scan1", data={"params": json.dumps({"image": str(image_file)})}
        ),
        requests.post(f"{server.url}/infer/auto", params={"session_id": str(tmp_path)}),
        requests.post(f"{server.url}/infer/wsi_v2/auto", params={"image": str(image_file)}),
        requests.get(f"{server.url}/datastore/image", {"image": str(image_file)}),
        *(infer(server, "auto", "", files={"file": (name, header)}) for name in ("a.nrrd", "a.nhdr")),
    ]
    assert [reply.status_code for reply in replies] == [404, 404, 400, 404, 404, 404, 400, 400]


def test_a_changed_file_is_noticed(server, studies):
    shutil.copy(studies / "scan1.nii.gz", studies / "changing.nii.gz")
    assert infer(server, "auto", "changing").json() == infer(server, "auto", "scan1").json()
    shutil.copy(studies / "scan2.nii.gz", studies / "changing.nii.gz")
    assert (
        infer(server, "auto", "changing").json()
        == infer(server, "auto", "scan2").json()
        != infer(server, "auto", "scan1").json()
    )


def test_annotators_get_their_own_results_while_info_keeps_answering(server, studies, truth):
    for number in range(6):
        shutil.copy(studies / f"scan{1 + number % 2}.nii.gz", studies / f"busy{number}.nii.gz")
    click = {"foreground": [deepest(truth["liver"])]}
    answered = 0
    with ThreadPoolExecutor(6) as pool:
        jobs = [pool.submit(infer, server, "click", f"busy{number}", **click) for number in range(6)]
        while not all(job.done() for job in jobs):
            answered += requests.get(f"{server.url}/info/").ok
    assert answered > 3 * len(jobs), "a blocked server answers once between two jobs"
    expected = [infer(server, "click", name, **click).json() for name in ("scan1", "scan2")]
    assert [job.result().json() for job in jobs] == expected * 3


def test_batch_inference_stores_predictions_and_never_final_labels(dataset, opened, tmp_path):
    (tmp_path / "studies").mkdir()
    shutil.copy(dataset / "imagesTr" / "phantom1_0000.nii.gz", tmp_path / "studies" / "a.nii.gz")
    with Server(tmp_path / "studies") as server:
        requests.post(f"{server.url}/batch/infer/auto", json={"label_tag": "final"}).raise_for_status()
        assert list(eventually(lambda: listing(server)["objects"]["a"]["labels"], 120)) == ["original"]
        assert (
            dice(itk_array(stored_label(server, "a", tmp_path, "original")) == 1, opened.segment()["liver"])
            > 0.999
        )


def test_the_cache_is_bounded_and_warms_up(image_file, tmp_path):
    cache = ScanCache(shipped_models, 30 << 20)
    sources = [
        Source(save(tmp_path / f"{n}.nii", tiny_scan(n).voxels, tiny_scan().grid), None, "") for n in range(3)
    ]
    opened = [cache.get(source) for source in sources]
    assert cache.get(sources[2]) is opened[2] and cache.get(sources[1]) is opened[1]
    assert cache.get(sources[0]) is not opened[0]
    cache.warm(lambda: cache.get(Source(image_file, None, "")))
    eventually(lambda: cache.get(Source(image_file, None, ""))._organs)
