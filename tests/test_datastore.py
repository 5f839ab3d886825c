"""Scans and labels in a studies folder, through a real server."""

import hashlib
import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import requests
import SimpleITK
from monailabel.client import MONAILabelClient
from monailabel.client.client import MONAILabelClientException

import proxyseg
from harness import Server
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.server.datastore import StudiesDatastore
from proxyseg.lib.server.offers import next_sample
from proxyseg.lib.workspace.database import open_workspace
from proxyseg.lib.workspace.studies import Studies
from support import (
    block,
    cli,
    eventually,
    itk_array,
    labels_of,
    listing,
    reoriented,
    save,
    save_header,
    slice_headers,
    stored_label,
    submit,
    tiny_scan,
    write_series,
)

TINY = tiny_scan()
GRID = TINY.grid
TWO = block(GRID.shape, 1) + block(GRID.shape, 2, start=6)
_numbers = count()


@pytest.fixture
def image(studies):
    name = f"Secretname {next(_numbers)}.v2"
    save(studies / f"{name}.nii.gz", TINY.voxels, GRID)
    return name


@pytest.fixture
def client(server, tmp_path):
    return MONAILabelClient(server.url, str(tmp_path), "first")


def test_any_mix_of_scans_appears_without_a_restart(server, studies):
    folder = studies / "mixed"
    image = SimpleITK.ReadImage(save(folder / "a.nii.gz", TINY.voxels, GRID))
    for name in ("a.nrrd", "b.mha"):
        SimpleITK.WriteImage(image, folder / name)
    shutil.copy(folder / "a.nii.gz", folder / "C.NII.GZ")
    (folder / "._a.nii.gz").write_text("litter")
    write_series(TINY, folder / "two", "x")
    write_series(TINY, folder / "two", "y", SeriesNumber=3)
    for k, header in enumerate(slice_headers(TINY)):
        save_header(header, folder / "split" / str(k // 6) / str(k))
    names = ["C", "a", "a.nrrd", "b", "split/0", "two/series 2", "two/series 3"]
    assert [each for each in listing(server)["objects"] if each.startswith("mixed/")] == [
        f"mixed/{name}" for name in names
    ]
    for name in names:
        reply = requests.get(f"{server.url}/datastore/image", {"image": f"mixed/{name}"})
        extension = reply.headers["content-disposition"].strip('"').split(".")[-1].replace("gz", "nii.gz")
        (copy := studies.parent / f"download.{extension}").write_bytes(reply.content)
        assert np.array_equal(itk_array(copy), TINY.voxels)


def test_the_count_follows_the_folder_by_itself(server, studies):
    def total():
        return requests.get(f"{server.url}/info/").json()["datastore"]["total"]

    before = len(listing(server)["objects"])
    path = save(studies / "late" / "a.nii", TINY.voxels, GRID)
    eventually(lambda: total() == before + 1)
    shutil.rmtree(path.parent)
    eventually(lambda: total() == before)


def test_a_bad_file_is_reported_and_comes_back_when_mended(server, studies):
    (studies / "Secretname bad.nii.gz").write_text("junk")
    reply = requests.post(f"{server.url}/infer/auto", params={"image": "Secretname bad"})
    assert reply.status_code == 400 and "corrupt" in listing(server)["problems"]["Secretname bad"]
    save(studies / "Secretname bad.nii.gz", TINY.voxels, GRID)
    assert "Secretname bad" in listing(server)["objects"] and "Secretname" not in server.log


def test_values_are_mapped_by_name_and_new_names_are_kept(server, client, image, tmp_path):
    turned = reoriented(
        proxyseg.read_scan(save(tmp_path / "l.nii", TWO + block(GRID.shape, 3, 9), GRID)), (1, 0, 2), (2,)
    )
    info = [
        {"name": "Left kidney", "idx": 2},
        {"name": "liver", "idx": 4},
        {"name": "=Bladder", "idx": 5},
        {"name": "spleen", "idx": 6},
    ]
    client.save_label(
        image, str(save(tmp_path / "label.nii.gz", turned.voxels, turned.grid)), params={"label_info": info}
    )
    value = client.info()["labels"].index("=Bladder") + 1
    expected = block(GRID.shape, 4) + block(GRID.shape, 1, 6) + block(GRID.shape, value, 9)
    path = client.download_label(image, "final")
    assert value > 9 and np.array_equal(itk_array(path), expected)
    assert list(proxyseg.read_labels(path).regions) == ["kidney_left", "liver", "=Bladder", "spleen"]


def test_overlapping_structures_stay_whole(server, image, tmp_path):
    labels = labels_of(GRID, liver=TWO > 0, tumour=TWO == 2)
    proxyseg.write_labels(labels, tmp_path / "label.seg.nrrd")
    submit(server, image, tmp_path / "label.seg.nrrd").raise_for_status()
    stored = proxyseg.read_labels(stored_label(server, image, tmp_path))
    assert np.array_equal(stored["liver"], TWO > 0) and np.array_equal(stored["tumour"], TWO == 2)


def test_slicers_cropped_segmentation_and_ohifs_bytes_land_on_the_full_grid(server, image, tmp_path):
    crop = Grid.from_axes((9, 6, 8), GRID.steps, GRID.to_world(np.array([1, 3, 4])))
    proxyseg.write_labels(labels_of(crop, spleen=TWO[1:10, 3:9, 4:12] == 2), tmp_path / "label.seg.nrrd")
    (tmp_path / "label.bin").write_bytes((TWO & 2).tobytes())
    for name in ("label.seg.nrrd", "label.bin"):
        submit(server, image, tmp_path / name).raise_for_status()
        assert np.array_equal(itk_array(stored_label(server, image, tmp_path)), TWO & 2)


def test_bad_labels_are_refused_and_the_old_one_stays(server, image, tmp_path):
    good = save(tmp_path / "good.nii.gz", TWO, GRID)
    submit(server, image, good).raise_for_status()
    (junk := tmp_path / "junk.nii.gz").write_text("junk")
    (short := tmp_path / "short.bin").write_bytes(b"\1")
    shifted = Grid.from_axes(GRID.shape, GRID.steps, GRID.affine[:3, 3] + 3)
    attempts = {
        "corrupt": submit(server, image, junk),
        "1 bytes": submit(server, image, short),
        "no name: 99": submit(server, image, save(tmp_path / "a.nii", block(GRID.shape, 99), GRID)),
        "no name: 2": submit(server, image, good, label_info=[{"name": "liver", "idx": 1}]),
        "another scan": submit(server, image, save(tmp_path / "b.nii", TWO, shifted)),
        "24 x 20 x 11": submit(
            server, image, save(tmp_path / "c.nii", TWO[:-1], Grid(TWO[:-1].shape, GRID.affine))
        ),
        "label_info": submit(server, image, good, label_info="liver"),
        "A tag": submit(server, image, good, tag="../../x"),
    }
    for cause, reply in attempts.items():
        assert reply.status_code == 400 and cause in reply.text
    assert np.array_equal(itk_array(stored_label(server, image, tmp_path)), TWO)


def test_two_people_both_keep_their_work_and_a_version_can_be_restored(
    server, studies, image, capsys, tmp_path
):
    drawn = {
        name: save(tmp_path / f"{name}.nii", TWO & value, GRID) for name, value in (("ann", 1), ("bo", 2))
    }
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda name: submit(server, image, drawn[name], client_id=name).json(), drawn)
        versions = {name: reply["version"] for name, reply in zip(drawn, replies, strict=True)}
    requests.delete(f"{server.url}/datastore/label", params={"id": image, "tag": "final"}).raise_for_status()
    assert stored_label(server, image, tmp_path) is None
    _, listed, _ = cli(capsys, "labels", "list", studies, image)
    assert len(listed.splitlines()) == 4 and " ann " in listed and " bo " in listed
    for name, version in versions.items():
        assert cli(capsys, "labels", "restore", studies, version)[0] == 0
        assert np.array_equal(itk_array(stored_label(server, image, tmp_path)), itk_array(drawn[name]))


def test_a_label_belongs_to_the_scan_and_not_to_its_name(server, client, studies, image, tmp_path):
    submit(server, image, save(tmp_path / "label.nii", TWO, GRID)).raise_for_status()
    other = save(tmp_path / "other.nii.gz", tiny_scan(1).voxels, GRID)
    before = (studies / f"{image}.nii.gz").read_bytes()
    with pytest.raises(MONAILabelClientException, match=r"409.*another scan"):
        client.upload_image(str(other), image)
    assert (studies / f"{image}.nii.gz").read_bytes() == before

    shutil.copy(other, studies / f"{image}.nii.gz")
    assert stored_label(server, image, tmp_path) is None and not listing(server)["objects"][image]["labels"]
    save(studies / f"{image}.nii.gz", TINY.voxels.astype(np.float32), GRID)
    assert np.array_equal(itk_array(stored_label(server, image, tmp_path)), TWO)


def test_uploading_and_removing_scans(server, client, studies, image, tmp_path):
    file = str(save(tmp_path / "case.01.nii.gz", TINY.voxels, GRID))
    assert (
        client.upload_image(file, "")["image"] == client.upload_image(file, "case.01")["image"] == "case.01"
    )
    submit(server, "case.01", save(tmp_path / "label.nii", TWO, GRID)).raise_for_status()
    with pytest.raises(MONAILabelClientException, match="400"):
        client.upload_image(file, "../outside")
    for name in ("case.01", image):
        requests.delete(f"{server.url}/datastore/image", params={"id": name}).raise_for_status()
        assert name not in listing(server)["objects"]
    assert (studies / f"{image}.nii.gz").exists() and not (studies / "case.01.nii.gz").exists()
    client.upload_image(str(save(tmp_path / "other.nii.gz", tiny_scan(1).voxels, GRID)), "case.01")
    assert not listing(server)["objects"]["case.01"]["labels"]


def test_a_monai_label_folders_labels_open(server, studies, tmp_path):
    info = {"label_info": [{"name": "spleen", "idx": 1}, {"name": "liver", "idx": 2}], "client_id": "earlier"}
    index = {"objects": {"old": {"image": {"ext": ".nii", "info": {}}, "labels": {"final": {"info": info}}}}}
    (studies / "datastore_v2.json").write_text(json.dumps(index))
    for name in ("old.nii", "old.nii.gz", "unindexed.nii"):
        save(studies / name, TINY.voxels, GRID)
    files = [save(studies / "labels" / "final" / name, TWO, GRID) for name in ("old.nii.gz", "unindexed.nii")]
    before = [file.read_bytes() for file in files]
    objects = listing(server)["objects"]
    assert (
        objects["old"]["labels"]["final"]["info"]["author"] == "earlier"
        and not objects["old.nii.gz"]["labels"]
    )
    assert np.array_equal(itk_array(stored_label(server, "old", tmp_path)), np.array([0, 2, 1])[TWO])
    assert np.array_equal(itk_array(stored_label(server, "unindexed", tmp_path)), TWO)
    assert before == [file.read_bytes() for file in files]
    archive = zipfile.ZipFile(io.BytesIO(requests.get(f"{server.url}/datastore/dataset").content))
    assert {"image/old.nii", "label/old.seg.nrrd", "metadata.json"} <= set(archive.namelist())


def test_next_sample_goes_round_the_unlabelled_scans(tmp_path):
    """On a server of its own, since other tests' annotators hold scans on the shared one."""
    studies = tmp_path / "studies"
    for seed, name in enumerate(("done", "one/ct", "two/ct")):
        save(studies / f"{name}.nii", tiny_scan(seed).voxels, GRID)
    write_series(TINY, studies / "series")
    with Server(studies) as server:
        client = MONAILabelClient(server.url, str(tmp_path), "first")
        submit(server, "done", save(tmp_path / "label.nii", TWO, GRID)).raise_for_status()
        samples = [client.next_sample("random", {}) for _ in range(6)]
    ids = [sample["id"] for sample in samples]
    assert sorted(ids[:3]) == ["one/ct", "series", "two/ct"] and ids[3:] == ids[:3]
    assert all(SimpleITK.ReadImage(sample["path"]).GetDimension() == 3 for sample in samples)
    # Slicer's download cache goes by name and checksum, and two of these have one name.
    assert [sample["checksum"] for sample in samples] == [
        f"SHA256:{hashlib.sha256(Path(sample['path']).read_bytes()).hexdigest()}" for sample in samples
    ]


def test_a_scan_whose_file_has_gone_is_passed_over(tmp_path):
    files = [save(tmp_path / f"{name}.nii", TINY.voxels, GRID) for name in "ab"]
    store = StudiesDatastore(Studies(str(tmp_path), open_workspace(str(tmp_path))))
    store.refresh()
    files[0].unlink()
    assert next_sample(store, "ann", "first")["id"] == "b"


def test_head_takes_the_stock_queries(server, studies, image, tmp_path):
    def status(what, **query):
        return requests.head(f"{server.url}/datastore/{what}", params={"image": image, **query}).status_code

    digest = hashlib.sha256((studies / f"{image}.nii.gz").read_bytes()).hexdigest()
    sums = (digest, f"SHA256:{digest}", f"MD5:{digest}", digest[1:])
    assert [status("image", check_sum=each) for each in sums] == [200, 200, 404, 404]
    submit(server, image, save(tmp_path / "label.nii", TWO, GRID)).raise_for_status()
    assert [status("label", tag=tag) for tag in ("final", "original")] == [200, 404]


def test_logs_name_nobody_and_the_workspace_is_private(server, studies):
    assert "Secret" not in server.log + requests.get(f"{server.url}/logs/?lines=0").text
    assert (studies / ".proxyseg").stat().st_mode & 0o077 == 0
