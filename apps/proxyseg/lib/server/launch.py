"""Starting MONAI Label's server on our app."""

import os
import shutil
import socket
import sys
from pathlib import Path

import proxyseg
from proxyseg.lib.errors import InputError
from proxyseg.lib.server.options import Options
from proxyseg.lib.workspace.accounts import Accounts
from proxyseg.lib.workspace.database import open_workspace


def serve(studies: str, port: int, conf: dict[str, str], tls: list[Path] | None = None) -> None:
    """Become the server. It listens beyond this machine only if there are accounts."""
    workspace = open_workspace(studies, Options.parse(conf).workspace)
    host = "0.0.0.0" if Accounts(workspace).exist() else "127.0.0.1"
    try:
        socket.create_server((host, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Choose another with --port.") from error
    # MONAI Label writes its logs into the app's folder, which must not be the installed package.
    (app := workspace.folder / "app").mkdir(exist_ok=True)
    shutil.copyfile(Path(proxyseg.__file__).with_name("main.py"), app / "main.py")
    command = [
        sys.executable,
        "-m",
        "monailabel.main",
        "start_server",
        "--app",
        str(app),
        "--studies",
        studies,
    ]
    command += [
        "--host",
        host,
        "--port",
        str(port),
        *(word for pair in conf.items() for word in ("--conf", *pair)),
    ]
    if tls:
        command += ["--ssl_certfile", str(tls[0]), "--ssl_keyfile", str(tls[1])]
    print(f"ProxySeg is starting at http{'s' * bool(tls)}://127.0.0.1:{port}", flush=True)
    os.execv(sys.executable, command)
