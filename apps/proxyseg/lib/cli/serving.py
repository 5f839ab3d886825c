"""Commands that run the server and look after its workspace."""

import getpass
import sys
from argparse import ArgumentParser
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from proxyseg.lib.cli.arguments import Verbs, verb
from proxyseg.lib.cli.table import print_table
from proxyseg.lib.errors import InputError

if TYPE_CHECKING:
    from proxyseg.lib.workspace.accounts import Accounts
    from proxyseg.lib.workspace.database import Workspace


def register(verbs: Verbs) -> None:
    serve = verb(verbs, "serve", _serve, "serve a folder or a DICOMweb archive to MONAI Label's clients")
    _add_studies(serve)
    serve.add_argument("--port", type=int, default=8000)
    serve.add_argument(
        "--conf",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="an option of the app",
    )
    serve.add_argument(
        "--tls",
        nargs=2,
        type=Path,
        metavar=("CERTIFICATE", "KEY"),
        help="serve HTTPS with these PEM files",
    )

    labels = verbs.add_parser("labels", help="list and restore saved labels").add_subparsers(required=True)
    listing = verb(labels, "list", _list_labels, "show every version, with who saved it and when")
    restore = verb(labels, "restore", _restore, "make an earlier version the current one")
    accounts = verbs.add_parser("accounts", help="let a team log in").add_subparsers(required=True)
    add = verb(
        accounts,
        "add",
        _add_account,
        "add an account; the password is asked for, or read from standard input",
    )
    password = verb(accounts, "password", _set_password, "set a new password")
    remove = verb(accounts, "remove", _remove_account, "remove an account")
    for parser in (
        listing,
        restore,
        add,
        password,
        remove,
        verb(accounts, "list", _list_accounts, "show the accounts"),
    ):
        _add_studies(parser)
    listing.add_argument("image", nargs="?", metavar="ID", help="only this scan's")
    restore.add_argument("version", type=int, metavar="VERSION")
    for parser in (add, password, remove):
        parser.add_argument("name", metavar="NAME")
    add.add_argument("--admin", action="store_true", help="may delete, and read logs")


def _add_studies(parser: ArgumentParser) -> None:
    parser.add_argument("studies", metavar="STUDIES", help="the studies folder, or a DICOMweb address")
    parser.add_argument(
        "--workspace",
        type=Path,
        metavar="FOLDER",
        help="where labels and accounts live (default: STUDIES/.proxyseg)",
    )


def _serve(
    studies: str, workspace: Path | None, port: int, conf: list[tuple[str, str]], tls: list[Path] | None
) -> None:
    from proxyseg.lib.server.launch import serve

    options = dict(conf) | ({"workspace": str(workspace)} if workspace else {})
    serve(studies, port, options, tls)


def _workspace(studies: str, workspace: Path | None) -> "Workspace":
    from proxyseg.lib.workspace.database import open_workspace

    return open_workspace(studies, workspace)


def _accounts(studies: str, workspace: Path | None) -> "Accounts":
    from proxyseg.lib.workspace.accounts import Accounts

    return Accounts(_workspace(studies, workspace))


def _list_labels(studies: str, workspace: Path | None, image: str | None) -> None:
    from proxyseg.lib.workspace.history import History

    history = History(_workspace(studies, workspace))
    versions = history.versions(image)
    if not versions:
        raise InputError(f"No label has been saved for {image or studies}.")
    rows = [("version", "scan", "tag", "saved", "by", "state", "file")]
    for each in versions:
        notes = [each["state"], *["current"] * each["is_current"], *filter(None, [each["problem"]])]
        when = datetime.fromtimestamp(each["saved_at"]).astimezone().isoformat(timespec="seconds")
        file = str(history.db.folder / each["file"]) if each["file"] else each["origin"] or ""
        rows.append(
            (
                str(each["number"]),
                each["scan"],
                each["tag"],
                when,
                each["author"],
                ", ".join(notes),
                file,
            )
        )
    print_table(rows)


def _restore(studies: str, workspace: Path | None, version: int) -> None:
    from proxyseg.lib.workspace.history import History

    restored = History(_workspace(studies, workspace)).restore(version, getpass.getuser())
    print(f"Version {version} is current again, as version {restored}.")


def _ask_password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    if (password := getpass.getpass()) != getpass.getpass("Again: "):
        raise InputError("The two passwords differ.")
    return password


def _add_account(studies: str, workspace: Path | None, name: str, admin: bool) -> None:
    _accounts(studies, workspace).add(name, _ask_password(), admin)
    print(f"Added {name}. Every request to the server now needs a login.")


def _set_password(studies: str, workspace: Path | None, name: str) -> None:
    _accounts(studies, workspace).set_password(name, _ask_password())


def _remove_account(studies: str, workspace: Path | None, name: str) -> None:
    _accounts(studies, workspace).remove(name)


def _list_accounts(studies: str, workspace: Path | None) -> None:
    print_table(
        [
            (each.name, "administrator" if each.is_admin else "annotator")
            for each in _accounts(studies, workspace).all()
        ]
    )
