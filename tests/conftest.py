import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings

import phantom
import proxyseg
from harness import Orthanc, Server
from support import SMALL, tool, write_series

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("real scans are expected in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def real_dicom(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for archive in (shared / "dicom").glob("*.zip"):
        zipfile.ZipFile(archive).extractall(folder / archive.stem)
    return folder


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    phantom.write_dataset(folder, range(1, 4), SMALL)
    return folder


@pytest.fixture(scope="session")
def image_file(dataset):
    return dataset / "imagesTr" / "phantom1_0000.nii.gz"


@pytest.fixture(scope="session")
def label_file(dataset):
    return dataset / "labelsTr" / "phantom1.nii.gz"


@pytest.fixture(scope="session")
def scan(image_file):
    return proxyseg.read_scan(image_file)


@pytest.fixture(scope="session")
def truth(label_file, scan):
    return proxyseg.read_labels(label_file, scan)


@pytest.fixture(scope="session")
def opened(scan):
    return proxyseg.open_scan(scan)


@pytest.fixture(scope="session")
def series_folder(scan, tmp_path_factory):
    return write_series(scan, tmp_path_factory.mktemp("series"))


@pytest.fixture(scope="session")
def studies(dataset, series_folder, tmp_path_factory):
    """Tests that change a scan or its labels add one of their own."""
    folder = tmp_path_factory.mktemp("studies")
    for number in (1, 2):
        shutil.copy(dataset / "imagesTr" / f"phantom{number}_0000.nii.gz", folder / f"scan{number}.nii.gz")
    shutil.copytree(series_folder, folder / "ward" / "series")
    return folder


@pytest.fixture(scope="session")
def server(studies):
    with Server(studies, upload_limit_mb=16) as running:
        yield running


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc"), tool("Orthanc")) as running:
        yield running
