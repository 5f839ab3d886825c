"""The studies over DICOMweb, read with dicomweb-client."""

import io

import numpy as np
import pydicom
import pytest
import requests
from dicomweb_client import DICOMwebClient
from hypothesis import given

import proxyseg
from harness import Server
from proxyseg.lib.imaging import runs
from proxyseg.lib.imaging.files import dicom_stack
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.server.dicomweb import instances
from proxyseg.lib.server.dicomweb.search import search
from support import (
    random_grid,
    random_mask,
    reoriented,
    save,
    save_header,
    seeds,
    slice_headers,
    store,
    tiny_scan,
    write_series,
)
from test_reading_dicom import CLEAN, SYNTAXES, enhanced, transcode


@pytest.fixture
def web(server):
    return DICOMwebClient(f"{server.url}/dicomweb")


def uids(web, **filters):
    (series,) = map(pydicom.Dataset.from_json, web.search_for_series(search_filters=filters))
    return series.StudyInstanceUID, series.SeriesInstanceUID


@pytest.mark.parametrize("kind", ["CT", "MR"])
def test_a_nifti_is_a_series_of_the_same_patient(kind, web, server, studies, tmp_path):
    scan = tiny_scan()
    scan = scan if kind == "CT" else Volume(np.abs(scan.voxels) / np.float32(700), scan.grid)
    stored = reoriented(scan, (1, 2, 0), (0, 1))
    save(studies / f"<b>{kind}.nii.gz", stored.voxels, stored.grid)
    requests.get(f"{server.url}/datastore/")
    study, series = uids(web, PatientID=f"<B>{kind}*")
    for number, instance in enumerate(web.retrieve_series(study, series)):
        instance.save_as(tmp_path / f"{number}.dcm")
    again = proxyseg.read_scan(tmp_path)
    assert again.grid.matches(scan.grid) and again.stated_modality == kind
    assert np.allclose(again.voxels, scan.voxels, atol=1e-4)
    (frame,) = web.retrieve_instance_frames(
        study, series, instance.SOPInstanceUID, [1], ("application/octet-stream",)
    )
    assert frame == instance.PixelData and uids(web, PatientID=f"<b>{kind}", Modality=kind) == (study, series)


def test_dicom_is_served_as_it_is(web, server, series_folder):
    first = pydicom.dcmread(series_folder / "000.dcm")
    where = first.StudyInstanceUID, first.SeriesInstanceUID
    (study,) = web.search_for_studies(search_filters={"0020000D": where[0], "StudyDate": "20191231-"})
    assert study["00100010"]["Value"] == [{"Alphabetic": "Phantöm^Secret"}] and study["00201208"][
        "Value"
    ] == [60]
    assert not web.search_for_studies(search_filters={"StudyDate": "-20191231"})
    assert (
        len(web.search_for_instances(*where, limit=50, offset=20))
        == 40
        == len(web.retrieve_study_metadata(where[0])) - 20
    )
    assert web.retrieve_instance(*where, first.SOPInstanceUID) == first
    assert web.retrieve_instance_frames(*where, first.SOPInstanceUID, [1]) == [first.PixelData]
    root = f"{server.url}/dicomweb/studies"
    answers = [
        requests.get(f"{root}/1.2/series/{where[1]}/metadata"),
        requests.get(f"{root}/{where[0]}/series/{where[1]}/instances/{first.SOPInstanceUID}/frames/2"),
        requests.get(root, {"limit": "-1"}),
        requests.post(root),
    ]
    assert [each.status_code for each in answers] == [404, 404, 400, 405]


def test_an_enhanced_scan_is_served_with_its_functional_groups(web, server, studies):
    whole = enhanced(CLEAN)
    whole.PerFrameFunctionalGroupsSequence[3].private_block(0x21, "maker", True).add_new(1, "LO", "secret")
    save_header(whole, studies / "enhanced" / "all")
    requests.get(f"{server.url}/datastore/")
    where = whole.StudyInstanceUID, whole.SeriesInstanceUID
    (served,) = map(pydicom.Dataset.from_json, web.retrieve_series_metadata(*where))
    whole.remove_private_tags()
    for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        assert served.get(keyword) == whole.get(keyword)
    frames = web.retrieve_instance_frames(*where, whole.SOPInstanceUID, list(range(1, 13)))
    assert b"".join(frames) == whole.PixelData


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_every_frame_together_costs_one_pass_over_the_file(syntax, monkeypatch, tmp_path):
    path = transcode(save_header(whole := enhanced(CLEAN), tmp_path / "enhanced"), syntax)
    (instance,) = instances.as_stored(proxyseg.read_scan(path))
    decoded, parsed = [], []

    def watch(owner, name, results):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: results.append(real(*a, **k)) or results[-1])

    watch(np, "fromfile", decoded)
    watch(dicom_stack, "_decompress", decoded)
    watch(pydicom, "dcmread", parsed)
    assert b"".join(map(instance.frame, range(1, 13))) == whole.PixelData
    assert sum(each.size for each in decoded) <= CLEAN.voxels.size and len(parsed) <= 1


def test_a_bare_data_set_is_served_as_a_dicom_file(tmp_path):
    for k, header in enumerate(slice_headers(CLEAN)):
        header.is_little_endian = header.is_implicit_VR = True
        header.save_as(tmp_path / str(k))
    *_, last = instances.as_stored(proxyseg.read_scan(tmp_path))
    served = pydicom.dcmread(io.BytesIO(last.file()))
    assert served.PixelData == header.PixelData and served.file_meta.TransferSyntaxUID == last.syntax


def test_a_search_knows_name_groups_and_wild_cards_in_codes():
    found = [{"PatientName": "Sato^Ken=佐藤^健", "ModalitiesInStudy": "CT\\MR"}]
    (study,) = search(found, {"PatientName": "Sato^Ken", "ModalitiesInStudy": "M*"})
    assert study["00100010"]["Value"] == [{"Alphabetic": "Sato^Ken", "Ideographic": "佐藤^健"}]
    assert not search(found, {"ModalitiesInStudy": "P*"})


def test_an_archive_gets_the_query_and_the_accept_header(orthanc, tmp_path):
    series = [
        store(orthanc, write_series(tiny_scan(), tmp_path / name, PatientID=name).iterdir())
        for name in ("ours", "theirs")
    ]
    with Server(orthanc.web, workspace=tmp_path / "workspace") as server:
        for root in ("dicomweb", "proxy/dicom/qido"):
            assert uids(DICOMwebClient(f"{server.url}/{root}"), PatientID="ours")[1] == series[0]
        reply = requests.get(
            f"{server.url}/dicomweb/studies",
            headers={"accept": "application/dicom+xml"},
        )
        assert "dicom+xml" in reply.headers["content-type"]
        assert requests.get(f"{server.url}/dicomweb/studies/%2e%2e/%2e%2e/system").status_code == 404


@given(seeds)
def test_the_upright_grid_holds_each_voxel_where_it_was(rng):
    grid = random_grid(rng)
    voxel = rng.integers(grid.shape)
    upright = np.array(grid.canonical.index(tuple(voxel[::-1])))
    assert grid.canonical.grid.to_world(upright) == pytest.approx(grid.to_world(voxel))
    assert (grid.canonical.grid.canonical.axes, grid.canonical.grid.canonical.flips) == ((0, 1, 2), [])


@given(seeds)
def test_runs_carry_any_mask(rng):
    mask = random_mask(rng, shape := tuple(rng.integers(1, 9, 3).tolist()))
    assert (runs.decode(runs.encode(Region.of(mask), shape), shape).dense(shape) == mask).all()
