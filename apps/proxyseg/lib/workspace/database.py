"""The folder in which everything that users store lives, and its database."""

import hashlib
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from platformdirs import user_data_path

from proxyseg.lib.errors import InputError

FORMAT_VERSION = 1
DATABASE = "workspace.db"


def is_archive(studies: str) -> bool:
    return studies.startswith(("http://", "https://"))


def default_workspace(studies: str) -> Path:
    if is_archive(studies):
        return user_data_path("proxyseg") / hashlib.sha256(studies.rstrip("/").encode()).hexdigest()[:16]
    if not Path(studies).is_dir():
        raise InputError(f"{studies} is neither a folder nor an http(s) address.")
    return Path(studies, ".proxyseg")


def open_workspace(studies: str, folder: Path | None = None) -> "Workspace":
    """The given folder, or the one that goes with the studies."""
    default = default_workspace(studies)
    workspace = Workspace(folder or default)
    # A workspace within its studies folder goes on working when that is moved.
    location = studies if is_archive(studies) else str(Path(studies).absolute())
    workspace.set_setting("studies", "" if location == str(workspace.folder.parent) else location)
    return workspace


def find_workspace(folder: Path) -> "Workspace":
    """One that exists already, given itself or its studies folder."""
    for candidate in (folder, folder / ".proxyseg"):
        if (candidate / DATABASE).is_file():
            return Workspace(candidate)
    raise InputError(f"{folder} is no workspace, nor a studies folder that has been served.")


class Workspace:
    """Safe to share between threads, and to open in several processes at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._local = threading.local()
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            for name in ("labels", "models", "cache", "tmp"):
                (self.folder / name).mkdir(0o700, exist_ok=True)
            (self.folder / DATABASE).touch(0o600)
            self._create()
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"The workspace {folder} cannot be opened: {error}. "
                "Restore it from a backup, or set `workspace` to a folder that can be written."
            ) from error

    def _create(self) -> None:
        self._connection.execute("PRAGMA journal_mode = WAL")
        with self.transaction():
            (version,) = self.one("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise InputError(
                    f"The workspace has format {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade ProxySeg."
                )
            if version == 0:
                for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
                    self.run(statement)
                self.run(f"PRAGMA user_version = {FORMAT_VERSION}")

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(self.folder / DATABASE, timeout=60, isolation_level=None)
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA foreign_keys = ON")
            self._local.connection = connection
        return self._local.connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and on disk when it ends. An inner one joins the outer."""
        connection = self._connection
        if connection.in_transaction:
            yield
            return
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            yield

    def run(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def all(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        return self.run(sql, *values).fetchall()

    def one(self, sql: str, *values: Any) -> Any:
        """The first row, or None."""
        return next(iter(self.all(sql, *values)), None)

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.all(sql, *values)]

    def setting(self, key: str, default: str = "") -> str:
        return next(iter(self.column("SELECT value FROM settings WHERE key = ?", key)), default)

    def set_setting(self, key: str, value: str) -> None:
        self.run("REPLACE INTO settings VALUES (?, ?)", key, value)

    def scratch(self) -> TemporaryDirectory:
        return TemporaryDirectory(dir=self.folder / "tmp")

    def clear_scratch(self) -> None:
        """Remove what a killed process left behind."""
        for pattern in ("tmp/*", "cache/.draft-*", "labels/*/.draft-*"):
            for leftover in self.folder.glob(pattern):
                shutil.rmtree(leftover, ignore_errors=True)
