"""A scan that is being annotated, with what has been worked out for it so far."""

from collections.abc import Mapping
from threading import Lock
from typing import Any

from proxyseg import __version__
from proxyseg.lib.api.methods import AUTOMATIC, CLICKED, Atlases, Method, choose, no_atlases
from proxyseg.lib.api.models import Models
from proxyseg.lib.api.segmenting import Points
from proxyseg.lib.engine.models import Model
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.files.reader import announce_guess
from proxyseg.lib.imaging.labels import Algorithm, Labels
from proxyseg.lib.imaging.organs import UNNAMED, find_name, is_placeholder, standard_name
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.methods.auto.predict import segment_organs
from proxyseg.lib.methods.growing.grower import Grower
from proxyseg.lib.methods.refine.refiner import MEMORY_BYTES, Refiner

# One whole-scan pass at a time: a second gains no speed on busy cores, and doubles the memory.
_WHOLE_SCAN_PASS = Lock()


def given_name(organ: str | None) -> str | None:
    """Slicer's placeholder for a segment that nobody has named says nothing about it."""
    return organ if organ and not is_placeholder(organ) else None


class OpenScan:
    """Keep one to click on a scan many times; it is safe to share between threads."""

    def __init__(self, scan: Volume, models: Models, atlases: Atlases = no_atlases) -> None:
        self.scan, self.models, self.atlases = scan, models, atlases
        self._organs: dict[str, Region] = {}
        self._helpers: dict[type, Any] = {}

    def upright(self) -> "OpenScan":
        """For a viewer that shows the scan canonically. What is worked out is canonical, so they share it."""
        turned = OpenScan(self.scan.upright(), self.models, self.atlases)
        turned._organs, turned._helpers = self._organs, self._helpers
        return turned

    @property
    def nbytes(self) -> int:
        """About the memory that it comes to hold: voxels, organs and remembered corrections."""
        return self.scan.voxels.nbytes + self.scan.voxels.size // 4 + MEMORY_BYTES

    @property
    def refiner(self) -> Refiner:
        return self._helper(Refiner, self.model("refiner"))

    @property
    def grower(self) -> Grower:
        return self._helper(Grower)

    def _helper(self, kind: type, *arguments: Any) -> Any:
        if kind not in self._helpers:
            self._helpers[kind] = kind(self.scan, *arguments)
        return self._helpers[kind]

    def model(self, kind: str) -> Model:
        scan = self.scan
        if (model := self.models.find(kind, scan.modality)) is None:
            known = self.models.nearest(kind, scan.modality).plan.modality
            basis = "is" if scan.stated_modality else "looks, from its intensities, like"
            raise InputError(
                f"This scan {basis} {scan.modality}, and the automatic model knows only {known}. "
                f"Use clicks instead or, if it is {known}, set the modality."
            )
        return model

    def describe(self, method: Method, note: str = "") -> str:
        """What made a result."""
        models = {kind: self.models.find(kind, self.scan.modality) for kind in method.kinds}
        parts = [*(f"{kind} {model.version}" for kind, model in models.items() if model), note]
        return ", ".join(filter(None, parts)) or f"ProxySeg {__version__}"

    def segment(self, method: str = "auto") -> Labels:
        """Every organ that the method knows."""
        chosen = choose(AUTOMATIC, method)
        found = chosen.run(self)
        return self._labels(found.regions, Algorithm.AUTOMATIC, self.describe(chosen, found.note))

    def click(
        self,
        foreground: Points | None,
        background: Points | None = None,
        *,
        organ: str | None = None,
        mask: Labels | None = None,
        method: str = "click",
    ) -> Labels:
        """One structure, from all the (i, j, k) clicks so far and its current `mask`, if any."""
        chosen, clicks = choose(CLICKED, method), Clicks.parse(foreground, background, self.scan.grid)
        name = given_name(organ)
        organs = self.prepare_clicks() if "segmenter" in chosen.kinds else {}
        held, current = self._current(mask, name, clicks, organs) if mask else (None, EMPTY)
        if not (clicks.inside or current or (name and find_name(name, organs))):
            raise InputError(
                "There is no foreground click, so there is nothing to correct. "
                "Click inside the structure first."
            )
        clicked = chosen.run(self, clicks, name or held, current)
        title = standard_name(name or held or clicked.organ or UNNAMED)
        return self._labels({title: clicked.region}, Algorithm.SEMIAUTOMATIC, self.describe(chosen))

    def prepare_clicks(self) -> dict[str, Region]:
        """Do the slow part of a first click. On a modality that `auto` lacks, it knows no organ."""
        return self.organs() if self.models.find("segmenter", self.scan.modality) else {}

    def organs(self) -> dict[str, Region]:
        """What `auto` finds, as canonical regions."""
        if not self._organs:
            with _WHOLE_SCAN_PASS:
                self._organs |= self._organs or segment_organs(self.scan, self.model("segmenter"))
        return self._organs

    def _current(
        self, mask: Labels, name: str | None, clicks: Clicks, organs: dict[str, Region]
    ) -> tuple[str | None, Region]:
        """The structure in a labelmap that the clicks are about, and its name if the file has one."""
        regions = mask.onto(self.scan.grid).upright().present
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

    def _labels(self, regions: Mapping[str, Region], algorithm: Algorithm, made_by: str) -> Labels:
        grid, algorithms = self.scan.grid, dict.fromkeys(regions, algorithm)
        found = Labels(grid.canonical.grid, regions, algorithms, made_by=made_by, files=self.scan.files)
        return found.from_upright(grid)
