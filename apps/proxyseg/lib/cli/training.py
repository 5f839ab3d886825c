"""The command that trains models."""

from typing import Any

import proxyseg
from proxyseg.lib.cli.arguments import KIND_NAMES, Verbs, verb


def register(verbs: Verbs) -> None:
    parser = verb(verbs, "train", _train, "train a model; the same command again resumes")
    parser.add_argument("kind", choices=KIND_NAMES)
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help="a folder in nnU-Net's raw layout")
    parser.add_argument(
        "-o",
        "--output",
        default="models",
        metavar="FOLDER",
        help="where models go (default: %(default)s)",
    )
    parser.add_argument(
        "--minutes", type=float, default=60, help="the time budget, in all (default: %(default)s)"
    )
    parser.add_argument("--hold-out", nargs="+", default=(), metavar="CASE", help="cases not to train on")
    parser.add_argument(
        "--organs", nargs="+", default=(), metavar="NAME", help="default: all that are labelled"
    )
    parser.add_argument(
        "--optimiser", choices=("muon", "adamw", "sgd"), default="muon", help="default: %(default)s"
    )
    parser.add_argument(
        "--budget",
        choices=("cpu", "gpu"),
        default="cpu",
        help="the machine that a segmenter is sized for (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0)


def _train(**options: Any) -> None:
    print(f"The model is in {proxyseg.train(**options)}")
