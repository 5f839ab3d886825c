"""The built wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import requests

from harness import Process, free_port

ROOT = Path(__file__).parents[1]


def files_in(folder):
    return {
        path: path.stat().st_mtime_ns
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts and path.is_file()
    }


def test_the_wheel_segments_and_serves_and_is_never_written_to(image_file, tmp_path):
    source, site, port = tmp_path / "source", tmp_path / "site-packages", free_port()
    shutil.copytree(
        ROOT / "apps/proxyseg", source / "apps/proxyseg", ignore=shutil.ignore_patterns("logs", "bin")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    installed, environment = files_in(site), {"PYTHONPATH": str(site)}
    shipped = {path.relative_to(source / "apps") for path in files_in(source / "apps/proxyseg")}
    assert shipped <= {path.relative_to(site) for path in installed}

    def python(*arguments):
        return subprocess.check_output(
            [sys.executable, *arguments], env=os.environ | environment, cwd=tmp_path, text=True
        )

    assert python("-c", "import proxyseg; print(proxyseg.__file__)").startswith(str(site))
    assert "Made by segmenter" in python("-m", "proxyseg", "segment", image_file, "-o", "labels.nii.gz")
    (studies := tmp_path / "studies").mkdir()
    shutil.copy(image_file, studies)
    with Process(
        [sys.executable, "-m", "proxyseg", "serve", studies, "--port", port], port, environment
    ) as server:
        assert "/ohif/proxyseg?" in requests.get(server.url, headers={"accept": "text/html"}).url
        assert "export const mode" in requests.get(f"{server.url}/ohif/proxyseg-mode/mode.js").text
        assert requests.post(f"{server.url}/infer/auto?image=phantom1_0000").ok
    assert files_in(site) == installed
