"""The inference tasks, as MONAI Label's clients see them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from proxyseg.lib.api.models import Models
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.reader import read_labels
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.region import EMPTY
from proxyseg.lib.imaging.volume import MODALITIES
from proxyseg.lib.workspace.submission import client_naming

DETECT = "detect"


@dataclass(frozen=True)
class Job:
    opened: OpenScan
    params: Mapping[str, Any]
    current: Path | None = None


@dataclass(frozen=True)
class Result:
    """`values` numbers the structures from 1 without gaps, which both clients rely on."""

    labels: Labels
    values: dict[str, int]

    @property
    def params(self) -> dict:
        volumes = {name: round(ml, 2) for name, ml in self.labels.volumes_ml.items()}
        return {"label_names": self.values, "volumes_ml": volumes, "made_by": self.labels.made_by}


class Task(InferTask):
    def __init__(self, kind: InferType, description: str, values: Callable[[], dict[str, int]]) -> None:
        super().__init__(kind, None, 3, description, {"modality": [DETECT, *MODALITIES]})
        self.values = values

    def info(self) -> dict[str, Any]:
        return super().info() | {"labels": self.values()}

    def is_valid(self) -> bool:
        return True


def requested_modality(params: Mapping[str, Any]) -> str | None:
    given = params.get("modality")
    # A client that leaves the drop-down alone may send back the whole list.
    given = next(iter(given), None) if isinstance(given, list) else given
    return None if not given or given == DETECT else str(given).upper()


class AutoTask(Task):
    def __init__(self, models: Models) -> None:
        values = {name: value for value, name in enumerate(models.segmenter.plan.organs, 1)}
        super().__init__(InferType.SEGMENTATION, "Every organ that the model knows", values.copy)

    def __call__(self, request: Job) -> Result:
        labels, values = request.opened.segment(), self.values()
        # OHIF's Class Prompts panel asks for some of the values.
        if wanted := request.params.get("label_prompt"):
            if not isinstance(wanted, list) or not all(each in values.values() for each in wanted):
                raise InputError(f"label_prompt must list values from 1 to {len(values)}.")
            kept = {
                name: labels.regions[name] if value in wanted else EMPTY for name, value in values.items()
            }
            labels = replace(labels, regions=kept)
        return Result(labels, values)


class ClickTask(Task):
    def __init__(self, numbering: Callable[[], dict[str, int]]) -> None:
        super().__init__(
            InferType.DEEPGROW, "One structure from one click; more clicks correct it", numbering
        )

    def __call__(self, request: Job) -> Result:
        opened, params = request.opened, request.params
        organ = params.get("label") or params.get("selected_label_name")
        if not isinstance(organ, str | None):
            raise InputError(f"label must be a structure's name, not {organ!r:.80}.")
        naming = client_naming(params, self.values())
        mask = read_labels(request.current, opened.scan, naming) if request.current else None
        labels = opened.click(params.get("foreground"), params.get("background"), organ=organ, mask=mask)
        # Slicer looks the reply's name up among its segments, so it goes back as it came.
        name = organ or next(iter(labels.regions))
        labels = replace(labels, regions={name: next(iter(labels.regions.values()))})
        return Result(labels, {name: 1})
