"""Filling every structure of a sparsely drawn labelmap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from proxyseg.lib.api.methods import FILLED, choose
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.drawing import PLANES, Drawing, on_slices
from proxyseg.lib.imaging.files.naming import SCRIBBLES, is_structure
from proxyseg.lib.imaging.labels import Algorithm, Labels
from proxyseg.lib.imaging.organs import find_name, standard_name
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.methods.mai.view import Stack
from proxyseg.lib.methods.refine.between import agreement
from proxyseg.lib.methods.refine.click import ClickSession
from proxyseg.lib.methods.refine.fill import Filled, fill
from proxyseg.lib.methods.refine.scribbles import Scribbles
from proxyseg.lib.workspace.fills import FillMemory


@dataclass(frozen=True)
class Advice:
    """Slices are counted from 0 along the image's own `axis`: i, j or k."""

    plane: str
    axis: str
    drawn_slices: list[int]
    confidence: dict[int, float]
    suggested_slice: int | None


@dataclass(frozen=True, eq=False)
class Interpolated(Labels):
    """With advice for each structure that has drawn slices."""

    advice: Mapping[str, Advice] = field(default_factory=dict, repr=False)

    @property
    def values(self) -> dict[str, int]:
        """As in the drawing's file, unless its layers gave two structures one value."""
        kept = {name: self.file_values.get(name, 0) for name in self.regions}
        return kept if all(kept.values()) and len(set(kept.values())) == len(kept) else super().values


@dataclass(frozen=True)
class Filling:
    """`empty` lists slices that hold nothing; outside `bounds`, nothing changes."""

    opened: OpenScan
    method: str = "interpolate"
    extend: bool = False
    empty: Sequence[int] = ()
    bounds: Region | None = None
    memory: Path | None = None

    def __post_init__(self) -> None:
        choose(FILLED, self.method)

    def __call__(self, sparse: Labels, organ: str | None = None) -> Interpolated:
        """`sparse` is on the scan's grid. Structures other than `organ`, if it is given, stay as they are."""
        grid = self.opened.scan.grid
        if organ and sparse.is_plain_mask:
            # A plain binary mask is of whatever the user says.
            sparse = sparse.renamed({next(iter(sparse.present)): organ})
        everything = sparse.upright().regions
        scribbles = Scribbles(
            *(everything.get(find_name(name, everything) or "", EMPTY) for name in SCRIBBLES)
        )
        drawn = {name: region for name, region in everything.items() if is_structure(name)}
        chosen = _choose(drawn, organ, scribbles)
        if len(chosen) > 1 and (scribbles or len(self.empty)):
            raise InputError(f"Name the structure that is scribbled on or marked: {', '.join(chosen)}.")

        whole, advice = dict(drawn), {}
        # Where two fills meet, the smaller structure wins, as it does in every flat labelmap.
        for name in sorted(chosen, key=lambda name: drawn[name].size):
            # Structures that are drawn overlapping, as a tumour and its liver, may go on doing so.
            others = Region.union(whole[n] for n in drawn if n != name and not drawn[n] & drawn[name])
            whole[name], filled = self._structure(name, drawn[name], others, scribbles, sparse.guessed)
            if filled:
                advice[name] = self._advice(filled)
        return Interpolated(
            grid,
            {
                name: grid.canonical.to_source(whole[name]) if name in chosen else sparse.regions[name]
                for name in whole
            },
            {**sparse.algorithms, **dict.fromkeys(chosen, Algorithm.SEMIAUTOMATIC)},
            guessed=sparse.guessed and not organ,
            made_by=self.opened.describe(FILLED[self.method]),
            files=(*sparse.files, *self.opened.scan.files),
            file_values=sparse.file_values,
            advice=advice,
        )

    def _structure(
        self, name: str, current: Region, others: Region, scribbles: Scribbles, guessed: bool
    ) -> tuple[Region, Filled | None]:
        if not current:
            if (found := self._under_strokes(name, scribbles)) is not None:
                return self._finished(found, current, others, scribbles), None
            current = scribbles.inside
        drawing = self._drawing(name, current, others, scribbles)
        automatic = self._automatic(name, drawing, guessed)
        estimator = FILLED[self.method].run(self.opened, automatic)
        filled = fill(self.opened.scan, drawing, estimator, automatic, self.extend)
        region = self._finished(self._corrected(filled, scribbles), current, others, scribbles)
        region |= drawing.turned(drawing.region)
        self._fills.remember(drawing, drawing.turned(region))
        return region, filled

    @property
    def _fills(self) -> FillMemory:
        return FillMemory(self.memory or user_cache_path("proxyseg") / "fills", self.opened.scan.fingerprint)

    def _under_strokes(self, name: str, scribbles: Scribbles) -> Region | None:
        """Rough strokes ask for the structure under them. Those that cover it are drawn slices."""
        clicked = ClickSession(self.opened.refiner, self.opened.prepare_clicks(), scribbles.as_clicks())
        found, strokes = clicked.segment(name).region, Drawing.find(scribbles.inside)
        are_rough = 2 * scribbles.inside.size < on_slices(strokes.turned(found), strokes.slices).size
        return found if are_rough else None

    def _drawing(self, name: str, current: Region, others: Region, scribbles: Scribbles) -> Drawing:
        hidden = others | scribbles.inside | scribbles.outside
        drawing = self._fills.recall(current, hidden) or Drawing.find(current)
        drawing = scribbles.completing(
            drawing.with_slices(self._empty_slices(drawing.axis)), self.opened.scan
        )
        if not on_slices(drawing.region, drawing.slices):
            raise InputError(f"No slice of {name} is filled in. Paint the whole of it on a slice.")
        return drawing

    def _corrected(self, filled: Filled, scribbles: Scribbles) -> Region:
        """The filled slices, canonical, once the strokes have acted on them."""
        drawing = filled.drawing
        region = drawing.turned(filled.region | drawing.region)
        if scribbles:
            corrected = ClickSession(self.opened.refiner, {}, scribbles.as_clicks(region)).corrected(region)
            region = scribbles.in_their_gaps(corrected, region, drawing)
        return drawing.turned(on_slices(drawing.turned(region), filled.confidence))

    def _finished(self, region: Region, current: Region, others: Region, scribbles: Scribbles) -> Region:
        if self.bounds is not None:
            bounds = self.opened.scan.grid.canonical.from_source(self.bounds)
            region = (region & bounds) | (current - bounds)
        return (region - others - scribbles.outside) | scribbles.inside

    def _empty_slices(self, axis: int) -> np.ndarray:
        positions = self.opened.scan.grid.canonical.slice_positions(axis)
        if wrong := [at for at in self.empty if at not in range(len(positions))]:
            raise InputError(
                f"There is no {PLANES[axis]} slice {wrong[0]!r:.40}: they run from 0 to {len(positions) - 1}."
            )
        return positions[[int(at) for at in self.empty]]

    def _automatic(self, name: str, drawing: Drawing, guessed: bool) -> Region:
        """The organ that best fits the drawing. For a name that `auto` lacks, it is not even run."""
        if "segmenter" not in FILLED[self.method].kinds:
            return EMPTY
        if not (
            guessed or find_name(name, self.opened.models.organs("segmenter", self.opened.scan.modality))
        ):
            return EMPTY
        stack = Stack.between(self.opened.scan, drawing)
        organs = self.opened.prepare_clicks().values()
        return max(organs, key=lambda organ: agreement(drawing.turned(organ), stack), default=EMPTY)

    def _advice(self, filled: Filled) -> Advice:
        canonical, drawing = self.opened.scan.grid.canonical, filled.drawing
        positions = dict(enumerate(canonical.slice_positions(drawing.axis).tolist()))
        drawn = [index for index, at in positions.items() if at in drawing.slices]
        undrawn = {
            index: round(filled.confidence[at], 3)
            for index, at in positions.items()
            if at in filled.confidence
        }
        return Advice(
            PLANES[drawing.axis],
            "kji"[canonical.axes[drawing.axis]],
            drawn,
            dict(sorted((undrawn | dict.fromkeys(drawn, 1.0)).items())),
            max(undrawn, key=lambda index: filled.worth_drawing(positions[index]), default=None),
        )


def _choose(drawn: Mapping[str, Region], organ: str | None, scribbles: Scribbles) -> list[str]:
    present = [name for name, region in drawn.items() if region]
    if not (present or scribbles.inside):
        raise InputError("The drawing is empty. Paint the structure on at least one slice.")
    if not organ and present:
        return present
    if not organ:
        raise InputError("Name the structure that the scribbles are for.")
    name = find_name(standard_name(organ), drawn)
    if name is None or not (drawn[name] or scribbles.inside):
        listed = (
            f"The drawing holds {', '.join(present)}." if present else "Name one of the labelmap's segments."
        )
        raise InputError(f"No slice of {organ:.80} is drawn. {listed}")
    return [name]
