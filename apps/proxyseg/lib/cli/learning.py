"""Commands for what a site has learned."""

import json
from argparse import ArgumentParser
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from proxyseg.lib.cli.arguments import KIND_NAMES, Verbs, verb
from proxyseg.lib.cli.table import print_table

if TYPE_CHECKING:
    from proxyseg.lib.workspace.database import Workspace
    from proxyseg.lib.workspace.registry import Registry


def register(verbs: Verbs) -> None:
    models = verb(verbs, "models", _models, "list a site's models, pin one, or roll back")
    _add_workspace(models)
    change = models.add_mutually_exclusive_group()
    change.add_argument("--pin", metavar="VERSION", help="serve this model, and promote no other over it")
    change.add_argument("--unpin", choices=KIND_NAMES, metavar="KIND", help="let better models serve again")
    change.add_argument(
        "--roll-back", choices=KIND_NAMES, metavar="KIND", help="serve the model before this one"
    )
    change.add_argument(
        "--json", dest="as_json", action="store_true", help="print every report, with its cases"
    )
    models.add_argument(
        "--modality", type=str.upper, choices=("CT", "MR"), default="CT", help="of KIND (default: CT)"
    )

    export = verb(verbs, "export", _export, "write the submitted cases in nnU-Net's raw layout")
    _add_workspace(export)
    export.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    export.add_argument("--modality", type=str.upper, choices=("CT", "MR"), help="needed if there are both")
    export.add_argument("--organs", nargs="+", default=(), metavar="NAME", help="default: all")


def _add_workspace(parser: ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "studies", nargs="?", metavar="STUDIES", help="the studies folder, or a DICOMweb address"
    )
    where.add_argument("--workspace", type=Path, metavar="FOLDER", help="if it is not in its usual place")


def _workspace(studies: str | None, workspace: Path | None) -> "Workspace":
    from proxyseg.lib.workspace.database import default_workspace, find_workspace

    return find_workspace(workspace or default_workspace(str(studies)))


def _models(
    studies: str | None,
    workspace: Path | None,
    pin: str | None,
    unpin: str | None,
    roll_back: str | None,
    as_json: bool,
    modality: str,
) -> None:
    from proxyseg.lib.workspace.registry import Registry

    registry = Registry(_workspace(studies, workspace))
    if pin:
        registry.pin(pin)
    if unpin:
        registry.unpin((unpin, modality))
    if roll_back:
        print(f"The {roll_back} for {modality} is {registry.roll_back((roll_back, modality))} again.")
    _show(registry, as_json)


def _show(registry: "Registry", as_json: bool) -> None:
    from proxyseg.lib.workspace.registry import in_words

    rows, reports = [("version", "kind", "modality", "made", "state", "report")], []
    for model in registry.all():
        state = (
            "pinned"
            if model["pinned"]
            else "serving"
            if model["serves"]
            else "kept"
            if model["folder"]
            else "rejected"
        )
        when = datetime.fromtimestamp(model["made_at"]).astimezone().isoformat(timespec="seconds")
        reports.append(json.loads(model["report"]) | {"state": state, "made": when})
        rows.append((model["version"], model["kind"], model["modality"], when, state, in_words(reports[-1])))
    if as_json:
        print(json.dumps(reports, indent=2))
    elif reports:
        print_table(rows)
    else:
        print("This site has trained no model yet, so the shipped ones serve.")


def _export(
    studies: str | None, workspace: Path | None, output: Path, modality: str | None, organs: list[str]
) -> None:
    from proxyseg.lib.learning.export import export
    from proxyseg.lib.workspace.studies import Studies

    count = export(Studies.of(_workspace(studies, workspace).folder), output, modality, organs)
    print(f"{output} holds {count} case{'s' * (count != 1)}.")
