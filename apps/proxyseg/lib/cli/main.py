"""The `proxyseg` command. Each verb imports what it needs, so that `--help` is instant."""

import logging
import sqlite3
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from proxyseg import __version__
from proxyseg.lib.cli import annotating, learning, measuring, serving, training
from proxyseg.lib.errors import InputError
from proxyseg.lib.memory import reuse_freed_memory


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("proxyseg", description="Segment abdominal CT and MR. For research use only.")
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (annotating, measuring, training, serving, learning):
        module.register(verbs)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    reuse_freed_memory()
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    try:
        return options.pop("run")(**options) or 0
    except (InputError, OSError, sqlite3.OperationalError, FloatingPointError) as error:
        print(f"proxyseg: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
