"""Crashes, full disks and other processes must not cost an acknowledged label."""

import os
import sqlite3
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import requests

from harness import Server
from proxyseg import InputError
from proxyseg.lib.workspace.database import open_workspace
from proxyseg.lib.workspace.studies import Studies
from support import block, itk_array, save, stored_label, submit, tiny_scan

TINY = tiny_scan()
KILLS = int(os.environ.get("PROXYSEG_TEST_KILLS", "10"))


def many_scans(folder, count):
    data = save(folder / "0.nii.gz", TINY.voxels, TINY.grid).read_bytes()
    for number in range(1, count):
        (folder / f"{number}.nii.gz").write_bytes(data)
    return folder


def drawing(number):
    return block(TINY.grid.shape, 1 + number % 9, start=number % 7)


def test_every_acknowledged_label_survives_kill_9(tmp_path):
    studies = many_scans(tmp_path / "studies", 2000)
    files = [save(tmp_path / f"label{number}.nii.gz", drawing(number), TINY.grid) for number in range(63)]
    acknowledged, numbers, rng = {}, iter(range(10**9)), np.random.default_rng(0)

    def keep_saving(server):
        for number in numbers:
            try:
                acknowledged[submit(server, str(number % 50), files[number % 63]).json()["version"]] = number
            except requests.RequestException:
                return

    for _ in range(KILLS):
        with Server(studies) as server:
            savers = [threading.Thread(target=keep_saving, args=[server]) for _ in range(3)]
            before = len(acknowledged)
            for saver in savers:
                saver.start()
            while len(acknowledged) < before + 5 and savers[0].is_alive():
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.2))
        for saver in savers:
            saver.join()

    library = Studies(str(studies), open_workspace(str(studies)))
    versions = {row["number"]: row for row in library.history.versions()}
    assert len(acknowledged) >= 5 * KILLS and library.db.one("PRAGMA integrity_check")[0] == "ok"
    for version, number in acknowledged.items():
        assert versions[version]["scan"] == str(number % 50)
        assert np.array_equal(itk_array(library.db.folder / versions[version]["file"]), drawing(number % 63))
    for current in library.history.current():
        assert current["number"] == max(row["number"] for row in library.history.versions(current["scan"]))
        assert itk_array(library.db.folder / current["file"]).any()


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_an_error_and_leaves_the_old_label(small_disk, tmp_path):
    old, new = (save(tmp_path / f"{number}.nii.gz", drawing(number), TINY.grid) for number in (0, 1))
    with Server(many_scans(small_disk, 1)) as server:
        submit(server, "0", old).raise_for_status()
        with (small_disk / ".filler").open("wb", buffering=0) as filler:
            room = filler.write(bytes(4 << 20))
            # No room for the upload; then none for the label; then none for the database.
            for spare in (0, 4096, 8192):
                filler.truncate(room - spare)
                reply = submit(server, "0", new)
                assert reply.status_code == 507 and "Nothing was saved or lost" in reply.text
                assert np.array_equal(itk_array(stored_label(server, "0", tmp_path)), drawing(0))
            filler.truncate(0)
        submit(server, "0", new).raise_for_status()
        assert np.array_equal(itk_array(stored_label(server, "0", tmp_path)), drawing(1))


OTHER_PROCESS = """
import sys
from proxyseg.lib.workspace.database import open_workspace
from proxyseg.lib.workspace.studies import Studies

studies = Studies(sys.argv[1], open_workspace(sys.argv[1]))
print(flush=True)
sys.stdin.readline()
for number in range(500):
    studies.catalogue.update_info(f"many/{number}", {sys.argv[2]: number})
    for version in studies.history.current(f"many/{number // 2}"):
        assert (studies.db.folder / version["file"]).read_bytes().startswith(b"NRRD")
"""


def test_other_processes_score_and_read_during_500_saves(tmp_path):
    """Scoring and training are processes that write scans' info and read labels."""
    many_scans(tmp_path / "many", 500)
    library = Studies(str(tmp_path), open_workspace(str(tmp_path)))
    library.store.refresh()
    label = save(tmp_path / ".label.nii.gz", drawing(0), TINY.grid)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    others = [
        subprocess.Popen([sys.executable, "-c", OTHER_PROCESS, tmp_path, key], **pipes)
        for key in ("score", "rank")
    ]
    for other in others:
        other.stdout.readline()
    for other in others:
        other.stdin.close()
    for number in range(500):
        library.save_label(f"many/{number}", label, "final", {}, "tester")
    assert [other.wait() for other in others] == [0, 0] and library.catalogue.count(
        "listed", labelled=True
    ) == 500
    scores = library.db.all("SELECT id, info ->> 'score', info ->> 'rank' FROM scans")
    assert sorted(map(tuple, scores)) == sorted((f"many/{number}", number, number) for number in range(500))


def test_a_later_format_is_refused_untouched(tmp_path):
    open_workspace(str(tmp_path)).run("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        open_workspace(str(tmp_path))
    assert sqlite3.connect(tmp_path / ".proxyseg" / "workspace.db").execute(
        "PRAGMA user_version"
    ).fetchone() == (99,)
