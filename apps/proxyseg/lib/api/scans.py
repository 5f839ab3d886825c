"""A scan that is being annotated, with what has been worked out for it so far."""

import re
from functools import cached_property
from threading import Lock

from proxyseg.lib.api.models import Models
from proxyseg.lib.api.segmenting import Points
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.files.reader import announce_guess
from proxyseg.lib.imaging.labels import Algorithm, Labels
from proxyseg.lib.imaging.organs import find_name, standard_name
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.auto.predict import segment_organs
from proxyseg.lib.methods.refine.click import ClickSession
from proxyseg.lib.methods.refine.refiner import MEMORY_BYTES, Refiner

UNNAMED = "structure"
# One whole-scan pass at a time: a second gains no speed on busy cores, and doubles the memory.
_WHOLE_SCAN_PASS = Lock()


class OpenScan:
    """Keep one to click on a scan many times; it is safe to share between threads."""

    def __init__(self, scan: Volume, models: Models) -> None:
        self.scan, self.models = scan, models
        self._organs: dict[str, Region] | None = None

    @property
    def nbytes(self) -> int:
        """About the memory that it comes to hold: voxels, organs and remembered corrections."""
        return self.scan.voxels.nbytes + self.scan.voxels.size // 4 + MEMORY_BYTES

    @cached_property
    def refiner(self) -> Refiner:
        return Refiner(self.scan, self.models.refiner)

    def segment(self) -> Labels:
        """Every organ that the model knows."""
        return self._labels(self._automatic(), Algorithm.AUTOMATIC, self.models.describe("segmenter"))

    def click(
        self,
        foreground: Points | None,
        background: Points | None = None,
        *,
        organ: str | None = None,
        mask: Labels | None = None,
    ) -> Labels:
        """One structure, from all the (i, j, k) clicks so far and its current `mask`, if any."""
        clicks = Clicks.parse(foreground, background, self.scan.grid)
        # Slicer's placeholder for a segment that nobody has named says nothing about it.
        name = (
            organ if organ and not re.fullmatch(r"(?i)\s*(segment[_ ]?\d+|background)?\s*", organ) else None
        )
        organs = self.prepare_clicks()
        held, current = self._current(mask, name, clicks, organs) if mask else (None, EMPTY)
        if not (clicks.inside or current or (name and find_name(name, organs))):
            raise InputError(
                "There is no foreground click, so there is nothing to correct. "
                "Click inside the structure first."
            )
        clicked = ClickSession(self.refiner, organs, clicks).segment(name or held, current)
        title = standard_name(name or held or clicked.organ or UNNAMED)
        return self._labels(
            {title: clicked.region}, Algorithm.SEMIAUTOMATIC, self.models.describe("segmenter", "refiner")
        )

    def prepare_clicks(self) -> dict[str, Region]:
        """Do the slow part of a first click. On a modality that `auto` lacks, it knows no organ."""
        return self._automatic() if self.scan.modality == self.models.segmenter.plan.modality else {}

    def _automatic(self) -> dict[str, Region]:
        if self._organs is None:
            with _WHOLE_SCAN_PASS:
                self._organs = self._organs or segment_organs(self.scan, self.models.segmenter)
        return self._organs

    def _current(
        self, mask: Labels, name: str | None, clicks: Clicks, organs: dict[str, Region]
    ) -> tuple[str | None, Region]:
        """The structure in a labelmap that the clicks are about, and its name if the file has one."""
        canonical = self.scan.grid.canonical
        regions = {
            key: canonical.from_source(each) for key, each in mask.onto(self.scan.grid).present.items()
        }
        if len(regions) == 1 and (mask.guessed or not name):
            held = next(iter(regions))
            return None if mask.guessed or held == UNNAMED else held, regions[held]
        announce_guess(mask)
        if name is None:
            first = (*clicks.inside, *clicks.outside)[0]
            under = [*sorted(regions.items(), key=lambda item: item[1].size), *organs.items()]
            name = next((key for key, region in under if first in region), None)
            if name is None and regions:
                raise InputError(
                    f"The mask holds several structures ({', '.join(regions)}). Name the one to correct."
                )
        found = find_name(name, regions) if name else None
        return found, regions[found] if found else EMPTY

    def _labels(self, regions: dict[str, Region], algorithm: Algorithm, made_by: str) -> Labels:
        grid = self.scan.grid
        on_source = {name: grid.canonical.to_source(region) for name, region in regions.items()}
        return Labels(
            grid, on_source, dict.fromkeys(regions, algorithm), made_by=made_by, files=self.scan.files
        )
