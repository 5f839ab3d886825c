"""What the viewer holds of a case: a list of organs, each with its mask on the upright grid."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging import runs
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import colour_of, find_name, standard_name
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.workspace.history import MOST_NAMES

Point = tuple[int, int, int]


class Organ(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    runs: str = ""
    partly: bool = False
    foreground: list[Point] = []
    background: list[Point] = []
    advice: dict | None = None


class Sheet(BaseModel):
    """`base` is the submitted version that the work began from. `selected` names the organ in hand."""

    organs: Annotated[list[Organ], Field(max_length=MOST_NAMES)]
    base: int | None = None
    selected: str = ""
    extend: bool = False

    def labels(self, grid: Grid) -> Labels:
        regions = {each.name: _decode(each.runs, grid.shape) for each in self.organs}
        if len(regions) < len(self.organs):
            raise InputError("Two organs have the same name.")
        return Labels(grid, regions)

    def organ(self) -> Organ:
        for each in self.organs:
            if each.name == self.selected:
                return each
        raise InputError("Select an organ first.")


# Most organs come back unchanged with every click.
_decode = lru_cache(24)(runs.decode)


def entry(name: str, region: Region, grid: Grid, among: Sequence[str] = ()) -> dict:
    """Under the spelling that the viewer has already, if any."""
    title = find_name(name, among) or standard_name(name)
    return {"name": title, "colour": colour_of(standard_name(title)), "runs": runs.encode(region, grid.shape)}


def sparing(found: Region, own: Region, others: Sequence[Region], clicks: Sequence[Point] = ()) -> Region:
    """A result takes nothing from another organ, unless it was clicked inside that one, as a lesion is."""
    for other in others:
        if not any(click[::-1] in other for click in clicks):
            found -= (other & found) - own
    return found
