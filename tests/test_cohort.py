import csv
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

import proxyseg
from harness import BIN
from proxyseg import InputError
from proxyseg.lib.api.scan_list import Listed, read_scan_list
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.volume import Volume
from support import cli, eventually, itk_array, write_series


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def scans(dataset, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for number, name in ((1, "=1+1"), (2, "b")):
        shutil.copy(dataset / "imagesTr" / f"phantom{number}_0000.nii.gz", folder / f"{name}.nii.gz")
    return folder


def test_a_cohort_goes_on_past_failures_and_resumes(scans, scan, opened, capsys):
    out = scans / "results"
    (scans / "broken.nii.gz").write_text("junk")
    write_series(scan, scans / "ward" / "mr", Modality="MR")
    status, output, _ = cli(capsys, "cohort", scans, "-o", out)
    assert status == 0 and "2 measured (0 of them earlier)" in output
    assert [(row["case"], row["cause"].split()[-1]) for row in table(out / "failures.csv")] == [
        ("broken", "again."),
        ("ward/mr", "modality."),
    ]
    liver = table(out / "measurements.csv")[0]
    assert (liver["case"], liver["organ"], liver["model"]) == ("'=1+1", "liver", opened.segment().made_by)
    assert float(liver["volume_ml"]) == opened.segment().volumes_ml["liver"]
    assert (itk_array(out / liver["labels"]) == opened.segment().flatten()).all()

    shutil.copy(scans / "=1+1.nii.gz", scans / "b.nii.gz")
    result = proxyseg.cohort(scans, out)
    assert (result.measured, result.reused) == (2, 1)
    assert len({row["volume_ml"] for row in table(result.table) if row["organ"] == "liver"}) == 1
    with pytest.raises(InputError, match="was begun with"):
        proxyseg.cohort(scans, out, bin_width=10)


def test_a_cut_off_scan_is_flagged(scan, tmp_path):
    top = Volume(scan.voxels[38:], Grid((22, 120, 128), scan.grid.affine))
    write_series(top, tmp_path / "chest")
    (tmp_path / "list.csv").write_text("path\nchest\nabsent.nii\n")
    result = proxyseg.cohort(tmp_path / "list.csv", tmp_path / "out", format="seg")
    rows = {row["organ"]: row for row in table(result.table)}
    assert (rows["liver"]["check"], rows["kidney_left"]["check"], rows["kidney_left"]["volume_ml"]) == (
        "cut off by the scan",
        "not found",
        "",
    )
    assert result.flagged == 1 and "No such file" in result.failures["absent"]


def test_killing_one_of_two_dask_workers_gives_the_same_table(scans, tmp_path):
    for number in range(6):
        shutil.copy(scans / "b.nii.gz", scans / f"copy{number}.nii.gz")
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        command = [
            BIN / "dask",
            "worker",
            cluster.scheduler_address,
            "--host=127.0.0.1",
            "--nthreads=1",
            "--no-nanny",
            "--no-dashboard",
        ]
        workers = [subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=60)
            with ThreadPoolExecutor() as pool:
                job = pool.submit(
                    proxyseg.cohort, scans, tmp_path / "dask", scheduler=cluster.scheduler_address
                )
                eventually(lambda: list(tmp_path.glob("dask/labels/*.gz")), 120)
                assert all(client.processing().values()), "both workers must have work to lose"
                workers[0].kill()
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert not job.result().failures and job.result().measured == 8
    assert job.result().table.read_text() == proxyseg.cohort(scans, tmp_path / "local").table.read_text()


def test_a_lost_scheduler_is_named(scans, tmp_path):
    with (
        ThreadPoolExecutor() as pool,
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
    ):
        job = pool.submit(proxyseg.cohort, scans, tmp_path / "out", scheduler=cluster.scheduler_address)
        eventually(lambda: len(cluster.scheduler.tasks) == 2)
    with pytest.raises(ConnectionError, match="same command again resumes"):
        job.result()


@pytest.mark.parametrize(
    "text",
    [
        "id,path\n007,a b.nii.gz\n2,sub/c.nrrd\n",
        "\ufeffID;Path;Notes, free\r\n;;\r\n007;a b.nii.gz;\r\n\r\n2;sub\\c.nrrd;x,y\r\n;;\r\n",
        'sep=;\nMy study;\n"Case ID"; "File name"\n"007"; "a b.nii.gz"\n2 ; sub/c.nrrd \n007;a b.nii.gz',
        "IMAGE\tCASE\ra b.nii.gz\t007\rsub/c.nrrd\t2\r",
    ],
)
def test_lists_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "list.CSV").write_bytes(text.encode())
    assert read_scan_list(tmp_path / "list.CSV") == [
        Listed("007", tmp_path / "a b.nii.gz"),
        Listed("2", tmp_path / "sub/c.nrrd"),
    ]


def test_a_bare_list_tells_equal_names_apart(tmp_path):
    (tmp_path / "list.txt").write_text("a/ct.nii.gz\nb/ct.nii.gz\n")
    assert [each.id for each in read_scan_list(tmp_path / "list.txt")] == ["ct", "b/ct.nii.gz"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"id,path\n1,a.nii\n1,b.nii\n", "line 3: the id '1'"),
        (b"id,path\n1,\n", "line 2: there is no path"),
        (b"id,where\n1,a.nii\n", 'no column called "path"'),
        ("path\nmüller.nii\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_a_faulty_list_is_named(data, cause, tmp_path):
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_scan_list(tmp_path / "list.csv")
