"""Commands that make labels."""

from argparse import ArgumentTypeError
from typing import TYPE_CHECKING, Any

import proxyseg
from proxyseg.lib.cli.arguments import Verbs, add_image, add_models, add_names, add_output, verb

if TYPE_CHECKING:
    from proxyseg.lib.imaging.labels import Labels


def register(verbs: Verbs) -> None:
    segment = verb(verbs, "segment", _segment, "segment every organ that the model knows")
    click = verb(verbs, "click", _click, "segment one structure from clicks")
    convert = verb(verbs, "convert", _convert, "put labels on a scan's grid, in another format")
    for parser in (segment, click, convert):
        add_image(parser)
        add_output(parser)
    for flags, side in ((("-f", "--foreground"), "inside"), (("-b", "--background"), "outside")):
        click.add_argument(
            *flags,
            nargs=3,
            type=_number,
            action="append",
            metavar=("I", "J", "K"),
            help=f"a voxel {side} the structure, counted from 0; repeat for more",
        )
    click.add_argument("--organ", help="the structure's name")
    click.add_argument("--mask", metavar="LABELS", help="its current mask, to be corrected")
    convert.add_argument("labels", metavar="LABELS", help="labels in any format that ProxySeg reads")
    for parser in (click, convert):
        add_names(parser)
    for parser in (segment, click):
        parser.add_argument("--preview", metavar="PNG", help="also draw a three-plane overlay")
        add_models(parser)


def _number(text: str) -> float:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"a click is three numbers with spaces between, not {text!r}") from None


def _segment(**options: Any) -> None:
    _summarise(proxyseg.segment(**options))


def _click(**options: Any) -> None:
    _summarise(proxyseg.click(**options))


def _convert(**options: Any) -> None:
    _summarise(proxyseg.convert(**options))


def _summarise(labels: "Labels") -> None:
    volumes, width = labels.volumes_ml, max(map(len, labels.regions), default=0)
    for name, value in labels.values.items():
        print(f"{value:>3}  {name:<{width}}  {f'{volumes[name]:7.1f} ml' if name in volumes else ' absent'}")
