"""The inference tasks, as MONAI Label's clients see them."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from proxyseg.lib.api.filling import Filling, Interpolated
from proxyseg.lib.api.methods import AUTOMATIC, CLICKED, FILLED
from proxyseg.lib.api.models import SiteModels
from proxyseg.lib.api.scans import OpenScan, given_name
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.clicks import Clicks
from proxyseg.lib.imaging.drawing import PLANES
from proxyseg.lib.imaging.files.reader import read_labels
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.imaging.region import EMPTY, Region, box_shape, starts, widened
from proxyseg.lib.imaging.volume import MODALITIES
from proxyseg.lib.workspace.feedback import Asked
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submission import client_naming, read_drawing

DETECT = "detect"


@dataclass(frozen=True)
class Job:
    opened: OpenScan
    params: Mapping[str, Any]
    current: Path | Labels | None = None


@dataclass(frozen=True)
class Result:
    """`values` numbers the structures from 1 without gaps, which both clients rely on."""

    labels: Labels
    values: dict[str, int]
    extra: Mapping[str, Any] = field(default_factory=dict)
    # Worked out after the reply, since a click must not wait for it.
    feedback: Callable[[], list[Asked]] = list

    @property
    def params(self) -> dict:
        volumes = {name: round(ml, 2) for name, ml in self.labels.volumes_ml.items()}
        return {
            "label_names": self.values,
            "volumes_ml": volumes,
            "made_by": self.labels.made_by,
            **self.extra,
        }


class Task(InferTask):
    is_prompted = True

    def __init__(
        self, kind: InferType, description: str, values: Callable[[], dict[str, int]], **config: Any
    ) -> None:
        super().__init__(kind, None, 3, description, {"modality": [DETECT, *MODALITIES], **config})
        self.values = values

    def info(self) -> dict[str, Any]:
        return super().info() | {"labels": self.values()}

    def is_valid(self) -> bool:
        return True


def is_true(value: Any) -> bool:
    return str(value).lower() == "true"


def requested_modality(params: Mapping[str, Any]) -> str | None:
    given = params.get("modality")
    # A client that leaves the drop-down alone may send back the whole list.
    given = next(iter(given), None) if isinstance(given, list) else given
    return None if not given or given == DETECT else str(given).upper()


class AutoTask(Task):
    is_prompted = False

    def __init__(self, method: str, values: Callable[[], dict[str, int]]) -> None:
        super().__init__(InferType.SEGMENTATION, AUTOMATIC[method].description, values)
        self.method = method

    def __call__(self, request: Job) -> Result:
        labels, values = request.opened.segment(self.method), self.values()
        wanted = request.params.get("label_prompt") or list(values.values())
        # OHIF's Class Prompts panel asks for some of the values.
        if not isinstance(wanted, list) or not all(each in values.values() for each in wanted):
            raise InputError(f"label_prompt must list values from 1 to {len(values)}.")
        found = {name: labels.regions.get(find_name(name, labels.regions) or "", EMPTY) for name in values}
        labels = replace(
            labels, regions={name: found[name] if values[name] in wanted else EMPTY for name in values}
        )
        return Result(
            labels, values, feedback=lambda: [Asked(*each) for each in labels.upright().present.items()]
        )


class ClickTask(Task):
    def __init__(self, method: str, numbering: Callable[[], dict[str, int]]) -> None:
        super().__init__(InferType.DEEPGROW, CLICKED[method].description, numbering)
        self.method = method

    def __call__(self, request: Job) -> Result:
        opened, params = request.opened, request.params
        organ, naming = _selected(params), client_naming(params, self.values())
        given = request.current
        mask = read_labels(given, opened.scan, naming) if isinstance(given, Path) else given
        points = params.get("foreground"), params.get("background")
        labels = opened.click(*points, organ=organ, mask=mask, method=self.method)

        def feedback() -> list[Asked]:
            clicks = Clicks.parse(*points, labels.grid)
            corrects = bool(mask and mask.present) or len(clicks.inside + clicks.outside) > 1
            prediction = EMPTY if corrects else Region.union(labels.upright().present.values())
            return [
                Asked(given_name(organ), prediction, clicks.inside, clicks.outside, is_correction=corrects)
            ]

        return replace(_one_structure(labels, next(iter(labels.regions)), organ), feedback=feedback)


class FillTask(Task):
    def __init__(self, method: str, numbering: Callable[[], dict[str, int]], memory: Path) -> None:
        super().__init__(InferType.SCRIBBLES, FILLED[method].description, numbering, extend=False)
        self.method, self.memory = method, memory

    def __call__(self, request: Job) -> Result:
        opened, params, organ = request.opened, request.params, _selected(request.params)
        if request.current is None:
            raise InputError("There is no drawing. Upload the labelmap as the file `label`.")
        empty = params.get("empty_slices") or []
        if not isinstance(empty, list):
            raise InputError(f"empty_slices must be a list of slice numbers, not {empty!r:.80}.")
        bounds = _bounds(params.get("roi"), opened.scan.grid.shape)
        given, naming = request.current, client_naming(params, self.values())
        drawn = read_drawing(given, opened.scan, naming) if isinstance(given, Path) else given
        filling = Filling(opened, self.method, is_true(params.get("extend")), empty, bounds, self.memory)
        filled = filling(drawn, organ)
        advice, feedback = (
            {name: asdict(each) for name, each in filled.advice.items()},
            partial(_fills, filled),
        )
        if not organ and len(filled.present) > 1:
            values = {name: value for value, name in enumerate(filled.regions, 1)}
            return Result(filled, values, {"advice": advice}, feedback)
        name = find_name(organ or "", filled.regions) or next(iter(filled.present))
        return replace(_one_structure(filled, name, organ), extra=advice.get(name, {}), feedback=feedback)


def all_tasks(studies: Studies, site: SiteModels, has_own_list: bool) -> dict[str, Task]:
    def organs_of(method: str) -> dict[str, int]:
        """Those of the site's structures that it finds on some modality."""
        models, kinds = site.current(), AUTOMATIC[method].kinds[:1]
        known = [
            organ for kind in kinds for modality in MODALITIES for organ in models.organs(kind, modality)
        ]
        offered = studies.labels() if has_own_list or not kinds else known
        names = dict.fromkeys(name for name in offered if not kinds or find_name(name, known))
        return {name: value for value, name in enumerate(names, 1)}

    labels, fills = studies.labels, studies.db.folder / "fills"
    tasks: dict[str, Task] = {name: AutoTask(name, partial(organs_of, name)) for name in AUTOMATIC}
    tasks |= {name: ClickTask(name, labels) for name in CLICKED}
    return tasks | {name: FillTask(name, labels, fills) for name, method in FILLED.items() if method.kinds}


def _fills(filled: Interpolated) -> list[Asked]:
    """Training is on axial slices, so only those are noted."""
    regions, heights = filled.upright().present, filled.grid.canonical.slice_positions(0)
    return [
        Asked(
            name,
            regions.get(name, EMPTY),
            drawn=sorted(heights[advice.drawn_slices].tolist()) if advice.plane == PLANES[0] else (),
            is_correction=advice.plane != PLANES[0],
        )
        for name, advice in filled.advice.items()
    ]


def _selected(params: Mapping[str, Any]) -> str | None:
    organ = params.get("label") or params.get("selected_label_name")
    if not isinstance(organ, str | None):
        raise InputError(f"The structure's name must be text, not {organ!r:.80}.")
    return organ


def _one_structure(labels: Labels, name: str, asked_as: str | None) -> Result:
    # Slicer looks the reply's name up among its segments, so it goes back as it came.
    title = asked_as or name
    algorithms = {title: labels.algorithm(name)}
    return Result(
        Labels(labels.grid, {title: labels.regions[name]}, algorithms, made_by=labels.made_by), {title: 1}
    )


def _bounds(roi: Any, shape: tuple[int, ...]) -> Region | None:
    """Slicer's box: the two ends along i, j and k, in either order, and both included."""
    if not roi:
        return None
    try:
        ends = np.sort(np.array(roi, float).reshape(3, 2))[::-1].round().clip(-1, 1 << 30).astype(int)
    except (ValueError, TypeError) as error:
        raise InputError(f"roi must be six numbers, [i0, i1, j0, j1, k0, k1], not {roi!r:.80}.") from error
    box = widened(tuple(slice(low, high + 1) for low, high in ends), 0, shape)
    if not all(box_shape(box)):
        raise InputError(f"The roi {roi!r:.80} lies outside the volume.")
    return Region(starts(box), np.ones(box_shape(box), bool))
