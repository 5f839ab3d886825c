"""3D Slicer's panels in the order of a day's work, replayed through the extension's own client library."""

import os
from pathlib import Path

import numpy as np
import pytest
import requests
import SimpleITK
from monailabel.client.client import MONAILabelClient, MONAILabelClientException

from harness import Server
from proxyseg.lib.workspace.accounts import Accounts
from proxyseg.lib.workspace.database import open_workspace
from support import block, deepest, dice, itk_array, save, stored_label, tiny_scan

# What MONAI Label's own routes take in their queries. Ours stand in for them, so a change must be seen.
STOCK_ROUTES = {
    "GET /info/": "token",
    "GET /model/{model}": "token",
    "PUT /model/{model}": "token",
    "DELETE /model/{model}": "token",
    "GET /model/info/{model}": "token",
    "POST /infer/{model}": "image session_id output token",
    "POST /infer/wsi_v2/{model}": "image session_id output token",
    "GET /batch/infer": "all check_if_running token",
    "DELETE /batch/infer": "token",
    "POST /batch/infer/{model}": "images run_sync token",
    "GET /train/": "all check_if_running token",
    "DELETE /train/": "token",
    "POST /train/{model}": "run_sync enqueue token",
    "POST /activelearning/{strategy}": "token",
    "GET /scoring/": "all check_if_running token",
    "DELETE /scoring/": "token",
    "POST /scoring/{method}": "run_sync token",
    "GET /datastore/": "output token",
    "PUT /datastore/image": "image token",
    "DELETE /datastore/image": "id token",
    "HEAD /datastore/image": "image check_sum token",
    "GET /datastore/image": "image token",
    "GET /datastore/image/info": "image token",
    "PUT /datastore/image/info": "image token",
    "PUT /datastore/label": "image tag token",
    "DELETE /datastore/label": "id tag token",
    "HEAD /datastore/label": "image tag token",
    "GET /datastore/label": "label tag token",
    "GET /datastore/label/info": "label tag token",
    "PUT /datastore/label/info": "label tag token",
    "GET /datastore/dataset": "limit_cases token",
    "GET /logs/": "lines html text refresh token",
    "GET /logs/gpu": "token",
    "GET /session/{session_id}": "update_ts image token",
    "DELETE /session/{session_id}": "token",
    "PUT /session/": "uncompress expiry token",
}


def test_the_stock_routes_are_those_that_we_know(server):
    paths = requests.get(f"{server.url}/openapi.json").json()["paths"]
    found = {
        f"{method.upper()} {path}": " ".join(
            each["name"] for each in route.get("parameters", ()) if each["in"] == "query"
        )
        for path, methods in paths.items()
        for method, route in methods.items()
        if not path.startswith("/auth")
    }
    assert found == STOCK_ROUTES


def settings_of(task):
    """The options table sends every key, and a drop-down's first choice."""
    return {key: value[0] if isinstance(value, list) else value for key, value in task["config"].items()}


def test_a_volume_from_slicers_dicom_browser_can_be_submitted(server, tmp_path):
    name, tiny, client = "2: ABD/PELVIS", tiny_scan(), MONAILabelClient(server.url, str(tmp_path))
    file, drawn = str(save(tmp_path / "volume.nii.gz", tiny.voxels, tiny.grid)), block(tiny.grid.shape)
    assert (
        client.upload_image(file, name) == client.upload_image(file, name) == {"image": "2%3A ABD%2FPELVIS"}
    )
    assert itk_array(client.infer("auto", name, {"modality": "CT"})[0]).shape == drawn.shape
    client.save_label(name, str(save(tmp_path / "label.nii.gz", drawn, tiny.grid)))
    assert np.array_equal(itk_array(stored_label(server, "2%3A ABD%2FPELVIS", tmp_path)), drawn)
    # The label that follows an upload must not land on another scan of that name.
    other = str(save(tmp_path / "other.nii.gz", tiny_scan(1).voxels, tiny.grid))
    for taken, status in ((name, "409"), ("ward/series", "400")):
        with pytest.raises(MONAILabelClientException, match=f"Status: {status}"):
            client.upload_image(other, taken)


def test_a_day_in_slicer(image_file, scan, truth, tmp_path):
    (studies := tmp_path / "studies").mkdir()
    for number in range(4):
        save(studies / f"case{number}.nii.gz", scan.voxels + np.int16(number), scan.grid)
    Accounts(open_workspace(str(studies))).add("annotator", "a long password", False)
    left, recent = (studies / ".proxyseg" / "sessions" / name for name in ("left", "recent"))
    for upload in (left, recent):
        upload.mkdir(parents=True)
    os.utime(left, (0, 0))
    with Server(studies) as server:
        assert recent.exists() and not left.exists(), "an earlier run's uploads expire too"
        client = MONAILabelClient(server.url, str(tmp_path), "user-xyz")
        assert client.auth_enabled()
        client.update_auth(token := client.auth_token("annotator", "a long password"))
        info = client.info()

        def infer(task, image, params, **files):
            wanted = {"result_extension": ".nrrd", "result_dtype": "uint8", "result_compress": False}
            path, reply = client.infer(
                task, image, settings_of(info["models"][task]) | wanted | params, **files
            )
            assert SimpleITK.ReadImage(path).IsSameImageGeometryAs(SimpleITK.ReadImage(image_file), 1e-4)
            return itk_array(path), sorted(reply["label_names"], key=reply["label_names"].get)

        with pytest.raises(MONAILabelClientException, match="Training needs one organ"):
            client.train_start("segmenter", {})
        for _ in range(4):
            sample = client.next_sample(next(iter(info["strategies"])), {})
            assert Path(sample["path"]).name == sample["name"]
            labelmap, names = infer("auto", sample["id"], {})
            assert dice(labelmap == names.index("liver") + 1, truth["liver"]) > 0.85

            clicks = {"foreground": [deepest(truth["spleen"])], "background": [], "label": "spleen"}
            assert dice(infer("click", sample["id"], clicks)[0] == 1, truth["spleen"]) > 0.8

            stomach = names.index("stomach") + 1
            labelmap[labelmap == stomach] = 0
            labelmap[::3][truth["stomach"][::3]] = stomach
            segments = [{"name": name, "id": value} for value, name in enumerate(names, 1)]
            scribbled = {"label_info": segments, "selected_label_name": "stomach", "roi": []}
            file = str(save(tmp_path / "label.nii.gz", labelmap, scan.grid))
            labelmap[infer("interpolate", sample["id"], scribbled, label_in=file)[0] == 1] = stomach
            assert dice(labelmap == stomach, truth["stomach"]) > 0.8

            listed = {"label_info": [{"name": each["name"], "idx": each["id"]} for each in segments]}
            client.save_label(sample["id"], str(save(Path(file), labelmap, scan.grid)), "final", listed)
        assert client.next_sample("random", {}) == {} and client.info()["datastore"]["completed"] == 4

        assert isinstance(info["trainers"]["segmenter"]["config"]["minutes"], float), "or 0.5 is refused"
        started = client.train_start("segmenter", settings_of(info["trainers"]["segmenter"]))
        assert started["status"] == client.train_status()["status"] == "RUNNING" and started["start_ts"]
        bar = next(iter(client.info()["train_stats"].values()))
        assert bar["epoch"] < bar["total_epochs"] and "total_time" not in bar
        stopped = client.train_stop()
        assert stopped["status"] == "STOPPED" and stopped["details"][-1]
        assert not client.train_status(check_if_running=True)

        # The extension makes a new client for each request. A used one sends a stale content type here.
        client = MONAILabelClient(server.url, str(tmp_path), "user-xyz")
        client.update_auth(token)
        session = client.create_session(str(image_file))["session_id"]
        assert dice(infer("click", "local volume", clicks, session_id=session)[0] == 1, truth["spleen"]) > 0.8
