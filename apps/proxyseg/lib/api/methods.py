"""Every way to get labels. A new method is a folder in `methods/` and an entry here.

The commands, the Python verbs and the server's tasks are all made from these tables.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from proxyseg.lib.engine.cases import Case
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.organs import standard_name
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.growing.locate import locate_and_grow
from proxyseg.lib.methods.growing.settings import Settings
from proxyseg.lib.methods.mai.predict import estimate_with_mai
from proxyseg.lib.methods.mai.view import Estimator, estimate_linearly
from proxyseg.lib.methods.refine.between import estimate_with_refiner
from proxyseg.lib.methods.refine.click import Clicked, ClickSession

if TYPE_CHECKING:
    from proxyseg.lib.api.scans import OpenScan

RunT = TypeVar("RunT")
# Gives the atlases for a scan: those of its modality, but never the scan itself.
Atlases = Callable[[Volume], Sequence[Case]]


def no_atlases(scan: Volume) -> Sequence[Case]:
    return ()


@dataclass(frozen=True)
class Method(Generic[RunT]):
    """`kinds` are the models that it runs. An automatic method finds the organs of the first."""

    description: str
    kinds: tuple[str, ...]
    run: RunT


@dataclass(frozen=True)
class Found:
    """Canonical regions, and what went into them besides the models."""

    regions: Mapping[str, Region]
    note: str = ""


def _decnet(opened: "OpenScan") -> Found:
    # Imported late, here and below: SimpleITK would cost every command's start.
    from proxyseg.lib.methods.atlas.predict import atlas_chances, network_chances, refined

    chances = network_chances(opened.scan, opened.model("decnet"))
    if cases := opened.atlases(opened.scan):
        chances = refined(chances, atlas_chances(opened.scan, cases, chances))
    note = f"{chances.atlases} atlases" if chances.atlases else "the network alone, with no atlas"
    return Found(chances.regions(opened.scan.lattice), note)


def _atlas(opened: "OpenScan") -> Found:
    from proxyseg.lib.methods.atlas.predict import atlas_chances

    if not (cases := opened.atlases(opened.scan)):
        raise InputError(
            f"There is no atlas for this {opened.scan.modality} scan. Submit labels for another one, "
            "or give a folder of labelled scans as --atlases."
        )
    chances = atlas_chances(opened.scan, cases)
    return Found(chances.regions(opened.scan.lattice), f"{chances.atlases} atlases")


def _click(opened: "OpenScan", clicks: Clicks, name: str | None, current: Region) -> Clicked:
    return ClickSession(opened.refiner, opened.prepare_clicks(), clicks).segment(name, current)


def _grow(opened: "OpenScan", clicks: Clicks, name: str | None, current: Region) -> Clicked:
    return Clicked(opened.grower.segment(clicks, Settings.for_organ(name and standard_name(name)), current))


AUTOMATIC: dict[str, Method[Callable[["OpenScan"], Found]]] = {
    "auto": Method("Every organ that the model knows", ("segmenter",), lambda opened: Found(opened.organs())),
    "locate_and_grow": Method(
        "A transformer finds each organ, and it grows from there",
        ("locator",),
        lambda opened: Found(locate_and_grow(opened.grower, opened.model("locator"))),
    ),
    "decnet": Method("FCN-DecNet, refined by the submitted cases", ("decnet",), _decnet),
    "atlas": Method("Any organ, by registering the submitted cases", (), _atlas),
}
CLICKED: dict[str, Method[Callable[["OpenScan", Clicks, str | None, Region], Clicked]]] = {
    "click": Method("One structure from one click; more clicks correct it", ("segmenter", "refiner"), _click),
    "region_growing": Method("One structure, grown from a click without any model", (), _grow),
}
# The region is what `auto` found for the structure.
FILLED: dict[str, Method[Callable[["OpenScan", Region], Estimator]]] = {
    "interpolate": Method(
        "Fills in between drawn slices",
        ("segmenter", "refiner"),
        lambda opened, automatic: partial(estimate_with_refiner, opened.model("refiner"), automatic),
    ),
    "mai": Method(
        "The same, by boundary detection and organ closing",
        ("mai",),
        lambda opened, _: partial(estimate_with_mai, opened.model("mai")),
    ),
    "linear": Method("The same, without a look at the image", (), lambda *_: estimate_linearly),
}


def choose(table: Mapping[str, Method[RunT]], name: str) -> Method[RunT]:
    if name not in table:
        raise InputError(f"The method must be one of {', '.join(table)}, not {name!r:.80}.")
    return table[name]
