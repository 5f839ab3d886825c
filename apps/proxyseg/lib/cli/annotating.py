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
    interpolate = verb(verbs, "interpolate", _interpolate, "fill in between drawn slices")
    convert = verb(verbs, "convert", _convert, "put labels on a scan's grid, in another format")
    for parser in (segment, click, interpolate, convert):
        add_image(parser)
        add_output(parser)
    for parser, default, others in (
        (segment, "auto", "locate_and_grow, decnet or atlas"),
        (click, "click", "region_growing"),
        (interpolate, "interpolate", "mai or linear"),
    ):
        parser.add_argument("--method", default=default, help=f"{others}, in place of {default}")
    segment.add_argument(
        "--atlases", metavar="FOLDER", help="labelled scans in nnU-Net's raw layout, for decnet and atlas"
    )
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
    interpolate.add_argument("sparse", metavar="SPARSE", help="labels that are drawn on some slices")
    interpolate.add_argument("--organ", help="fill only this structure")
    interpolate.add_argument("--extend", action="store_true", help="go on past the outermost drawn slices")
    interpolate.add_argument(
        "--empty",
        nargs="+",
        type=int,
        default=(),
        metavar="SLICE",
        help="slices that hold none of it, counted from 0",
    )
    convert.add_argument("labels", metavar="LABELS", help="labels in any format that ProxySeg reads")
    for parser in (click, interpolate, convert):
        add_names(parser)
    for parser in (segment, click, interpolate):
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


def _interpolate(**options: Any) -> None:
    _summarise(filled := proxyseg.interpolate(**options))
    for name, advice in filled.advice.items():
        if advice.suggested_slice is None:
            print(f"{name}: there is no gap between its {advice.plane} slices to fill.")
        else:
            print(
                f"{name}: the {advice.plane} slice to draw next is {advice.axis} = {advice.suggested_slice}."
            )


def _convert(**options: Any) -> None:
    _summarise(proxyseg.convert(**options))


def _summarise(labels: "Labels") -> None:
    volumes, width = labels.volumes_ml, max(map(len, labels.regions), default=0)
    for name, value in labels.values.items():
        print(f"{value:>3}  {name:<{width}}  {f'{volumes[name]:7.1f} ml' if name in volumes else ' absent'}")
    if labels.made_by:
        print(f"Made by {labels.made_by}.")
