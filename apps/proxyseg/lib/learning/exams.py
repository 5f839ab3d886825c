"""How each kind of model is scored on one structure of one scan, from 0 to 1."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.api.methods import AUTOMATIC, FILLED, Method
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.drawing import Drawing, on_slices
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.learning.annotator import annotate, between, drawn_slices
from proxyseg.lib.measure.overlap import dice
from proxyseg.lib.methods.growing.locate import locate
from proxyseg.lib.methods.mai.view import Stack
from proxyseg.lib.methods.prepare import Taught
from proxyseg.lib.methods.refine.click import ClickSession

CLICKS = 3


def own_answers(kind: str, opened: OpenScan) -> dict[str, Taught]:
    """What the serving models make of a scan. For a model that knows no organ, `auto` speaks."""
    kind = kind if KINDS[kind].knows_organs else "segmenter"
    if (model := opened.models.find(kind, opened.scan.modality)) is None:
        return {}
    if KINDS[kind].learns_from_clicks:
        seeds = locate(opened.scan, model)
        return {
            name: Taught(click=seeds[name].voxel if name in seeds else None) for name in model.plan.organs
        }
    found = _method_of(kind, AUTOMATIC).run(opened)
    return {name: Taught(region) for name, region in found.regions.items()}


def examine(kind: str, opened: OpenScan, truths: Mapping[str, Region]) -> dict[str, float]:
    """An organ that the model does not know scores 0, and one too small to be examined is left out."""
    if KINDS[kind].knows_organs:
        answers = own_answers(kind, opened)
        return {name: _overlap(answers.get(name, Taught()), truth) for name, truth in truths.items()}
    exam = _refined if kind == "refiner" else partial(_filled, kind)
    return {name: score for name, truth in truths.items() if (score := exam(opened, truth)) is not None}


def _method_of(kind: str, table: Mapping[str, Method]) -> Method:
    return next(method for method in table.values() if kind in method.kinds)


def _overlap(answer: Taught, truth: Region) -> float:
    """Dice or, for a seed, whether it is inside."""
    return float(answer.click in truth) if answer.click else dice(answer.region, truth) or 0


def _filled(kind: str, opened: OpenScan, truth: Region) -> float | None:
    drawn = drawn_slices(truth)
    if len(drawn) < 2:
        drawn = np.array([truth.box[0].start, truth.box[0].stop - 1])
    if not len(gaps := between(drawn)):
        return None
    stack = Stack.between(opened.scan, Drawing(0, on_slices(truth, drawn), drawn))
    estimate = _method_of(kind, FILLED).run(opened, EMPTY)(stack)
    return dice(on_slices(estimate.region(), gaps), on_slices(truth, gaps))


def _refined(opened: OpenScan, truth: Region) -> float:
    """Both of the refiner's jobs, without the help of `auto`."""
    spacing = opened.scan.lattice.spacing

    def click(inside: list, outside: list) -> Region:
        return ClickSession(opened.refiner, {}, Clicks(tuple(inside), tuple(outside))).segment().region

    clicked = float(np.mean(annotate(click, truth.deepest(spacing), truth, spacing, CLICKS)))
    return (clicked + (_filled("refiner", opened, truth) or clicked)) / 2
