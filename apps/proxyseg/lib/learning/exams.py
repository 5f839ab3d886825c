"""How each kind of model is scored on one structure of one scan, from 0 to 1."""

from collections.abc import Callable, Mapping

import numpy as np

from proxyseg.lib.api.methods import FILLED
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
    if kind not in ("locator", "decnet"):
        return {name: Taught(region) for name, region in opened.prepare_clicks().items()}
    if (model := opened.models.find(kind, opened.scan.modality)) is None:
        return {}
    if kind == "locator":
        seeds = locate(opened.scan, model)
        return {
            name: Taught(click=seeds[name].voxel if name in seeds else None) for name in model.plan.organs
        }
    from proxyseg.lib.methods.atlas.predict import network_chances

    found = network_chances(opened.scan, model).regions(opened.scan.lattice)
    return {name: Taught(region) for name, region in found.items()}


def examine(kind: str, opened: OpenScan, truths: Mapping[str, Region]) -> dict[str, float]:
    """An organ that the model does not know scores 0, and one too small to be examined is left out."""
    if kind in PROMPTED:
        scores = {name: PROMPTED[kind](opened, truth) for name, truth in truths.items()}
        return {name: score for name, score in scores.items() if score is not None}
    answers = own_answers(kind, opened)
    return {name: _overlap(answers.get(name, Taught()), truth) for name, truth in truths.items()}


def _overlap(answer: Taught, truth: Region) -> float:
    """Dice or, for a seed, whether it is inside."""
    return float(answer.click in truth) if answer.click else dice(answer.region, truth) or 0


def _filled(method: str, opened: OpenScan, truth: Region) -> float | None:
    drawn = drawn_slices(truth)
    if len(drawn) < 2:
        drawn = np.array([truth.box[0].start, truth.box[0].stop - 1])
    if not len(gaps := between(drawn)):
        return None
    stack = Stack.between(opened.scan, Drawing(0, on_slices(truth, drawn), drawn))
    return dice(on_slices(FILLED[method].run(opened, EMPTY)(stack).region(), gaps), on_slices(truth, gaps))


def _refined(opened: OpenScan, truth: Region) -> float:
    """Both of the refiner's jobs, without the help of `auto`."""
    spacing = opened.scan.lattice.spacing

    def click(inside: list, outside: list) -> Region:
        return ClickSession(opened.refiner, {}, Clicks(tuple(inside), tuple(outside))).segment().region

    clicked = float(np.mean(annotate(click, truth.deepest(spacing), truth, spacing, CLICKS)))
    return (clicked + (_filled("interpolate", opened, truth) or clicked)) / 2


PROMPTED: dict[str, Callable[[OpenScan, Region], float | None]] = {
    "refiner": _refined,
    "mai": lambda opened, truth: _filled("mai", opened, truth),
}
