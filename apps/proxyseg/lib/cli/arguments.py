"""Arguments that several commands share. Their names are those of the Python functions'."""

from argparse import ArgumentParser, _SubParsersAction
from collections.abc import Callable

Verbs = _SubParsersAction
# Importing the table of kinds would make `--help` wait for torch.
KIND_NAMES = ("segmenter", "refiner", "locator", "mai", "decnet")


def verb(verbs: Verbs, name: str, run: Callable[..., int | None], summary: str) -> ArgumentParser:
    parser = verbs.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(run=run)
    return parser


def add_image(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a NIfTI, NRRD or MetaImage file, or a DICOM folder")
    parser.add_argument("--series", help="the DICOM series to use, by number, description or UID")


def add_models(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--modality",
        type=str.upper,
        choices=("CT", "MR"),
        help="overrides what the scan seems to be",
    )
    parser.add_argument(
        "--models",
        metavar="FOLDER",
        help="models from `proxyseg train`, in place of the shipped ones",
    )
    parser.add_argument(
        "--workspace",
        metavar="FOLDER",
        help="use what a site has learned: its studies folder, or its workspace",
    )


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="LABELS",
        required=True,
        help="the file to write; its extension chooses the format",
    )
    parser.add_argument("--format", help="nifti, seg.nrrd, nrrd, mha, seg, rtstruct, stl or obj")


def add_names(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        dest="names",
        metavar="NAMES",
        help="names for a labelmap's values: 1=liver,2=spleen or a JSON file",
    )
