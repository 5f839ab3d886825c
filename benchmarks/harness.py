"""A real server in a process of its own, for benchmarks and tests."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile

import psutil
import requests

APP = Path(__file__).parents[1] / "apps" / "proxyseg"
BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def memory_gb(pid, peak=True):
    """The peak is known on Linux only."""
    status = Path(f"/proc/{pid}/status")
    if peak and status.exists() and (found := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(found[1]) * 1024 / 1e9
    return psutil.Process(pid).memory_info().rss / 1e9


class Process:
    """Started on entry, once `ready_path` answers, and killed on exit."""

    ready_path = "/"

    def __init__(self, command, port, env=None):
        self.command, self.port = [str(word) for word in command], port
        self.env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
        self.url = f"http://127.0.0.1:{port}"
        self.output = TemporaryFile()  # noqa: SIM115 (it outlives the process, to be read)

    def start(self):
        started = time.perf_counter()
        self.process = subprocess.Popen(self.command, stdout=self.output, stderr=self.output, env=self.env)
        while self.process.poll() is None and time.perf_counter() - started < 180:
            try:
                requests.get(self.url + self.ready_path, timeout=60)
            except requests.ConnectionError:
                time.sleep(0.05)
            else:
                self.start_seconds = time.perf_counter() - started
                return self
        self.kill()
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.log[-3000:]}")

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill

    @property
    def log(self):
        size = os.fstat(self.output.fileno()).st_size
        return os.pread(self.output.fileno(), size, 0).decode(errors="replace")

    def memory_gb(self, peak=True):
        return memory_gb(self.process.pid, peak)


class Server(Process):
    """`monailabel start_server` on the app, or with `own_command`, `proxyseg serve`.

    It trains only when asked, unless `auto_train` is None, which leaves that at its default.
    """

    ready_path = "/info/"

    def __init__(self, studies, own_command=False, env=None, **conf):
        port = free_port()
        stock = [BIN / "monailabel", "start_server", "--app", APP, "--host", "127.0.0.1", "--studies"]
        options = [
            word
            for pair in ({"auto_train": "false"} | conf).items()
            if pair[1] is not None
            for word in ("--conf", *pair)
        ]
        command = [BIN / "proxyseg", "serve"] if own_command else stock
        super().__init__([*command, studies, "--port", port, *options], port, env)


class Orthanc(Process):
    """An archive that answers this machine only."""

    def __init__(self, folder, program="Orthanc"):
        settings = {
            "HttpPort": (port := free_port()),
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            "DicomServerEnabled": False,
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        }
        (folder / "orthanc.json").write_text(json.dumps(settings))
        super().__init__([program, folder / "orthanc.json"], port)
        self.web = f"{self.url}/dicom-web"
