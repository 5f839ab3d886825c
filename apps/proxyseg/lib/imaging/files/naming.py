"""Which structure each value of a labelmap is."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Algorithm, Labels
from proxyseg.lib.imaging.organs import DEFAULT_VALUES, find_name

_EXTENSION = re.compile(r"(\.seg)?\.(nii(\.gz)?|nrrd|nhdr|mha|mhd|dcm|bin)$", re.IGNORECASE)
# Slicer's scribble brush adds these to the labelmap; they are prompts, not structures.
SCRIBBLES = ("foreground_scribbles", "background_scribbles")


@dataclass(frozen=True)
class Segment:
    name: str
    value: int
    layer: int = 0
    algorithm: Algorithm | None = None


@dataclass(frozen=True)
class Raster:
    """A file's (layers, k, j, i) voxels, with the segments that it names."""

    layers: np.ndarray
    grid: Grid
    segments: tuple[Segment, ...] = ()
    made_by: str = ""


@dataclass(frozen=True)
class Naming:
    """Names for a labelmap's values, and new names for structures that a file already names.

    `otherwise` applies where it names every value and `segments` does not; `defaults`, where
    nothing names any.
    """

    segments: tuple[Segment, ...] = ()
    renames: Mapping[str, str] = field(default_factory=dict)
    otherwise: tuple[Segment, ...] = ()
    defaults: Mapping[str, int] = field(default_factory=DEFAULT_VALUES.copy, repr=False)
    keeps_scribbles: bool = False

    @classmethod
    def parse(cls, given: "Naming | Mapping | str | Path | None") -> "Naming":
        """From a mapping, text such as `1=liver,2=spleen`, or the path of a JSON file."""
        match given:
            case Naming():
                return given
            case None:
                return cls()
            case Mapping():
                return cls.from_document(given)
            case str() if "=" in given and not given.lower().endswith(".json"):
                items = filter(str.strip, re.split("[,;]", given))
                return cls._from_pairs(item.partition("=")[::2] for item in items)
        if not Path(given).is_file():
            raise InputError(f"Labels are given as 1=liver,2=spleen or a JSON file, not {str(given)!r}.")
        return cls.from_document(read_json(Path(given)))

    @classmethod
    def from_document(cls, document: Mapping) -> "Naming":
        """From a `dataset.json`, MONAI Label's parameters, or a plain mapping either way round."""
        if "label_info" not in document:
            table = document.get("labels", document)
            if not isinstance(table, Mapping):
                raise InputError('"labels" must map names to values, as in {"liver": 1}.')
            return cls._from_pairs(table.items())
        info = document["label_info"]
        if not isinstance(info, list) or not all(isinstance(i, dict) and "name" in i for i in info):
            raise InputError('"label_info" must be a list such as [{"name": "liver"}].')
        # Slicer numbers voxels by position in this list; its `idx` can be too high.
        stated = [(str(each["name"]).strip(), each.get("idx", each.get("id"))) for each in info]
        names = [name for name, value in stated if value != 0]
        if not all(names):
            raise InputError('Every item of "label_info" needs a name.')
        return cls(
            tuple(Segment(name, value) for value, name in enumerate(names, 1)),
            otherwise=tuple(
                Segment(name, value) for name, value in stated if isinstance(value, int) and value
            ),
        )

    @classmethod
    def _from_pairs(cls, pairs: Iterable[tuple[Any, Any]]) -> "Naming":
        segments, renames = [], {}
        for left, right in pairs:
            # nnU-Net lists several values for a structure that holds others.
            for each in right if isinstance(right, list) else [right]:
                first, second = str(left).strip(), str(each).strip()
                value, name = (first, second) if _is_number(first) else (second, first)
                if not (first and second) or _is_number(name) or not isinstance(each, int | float | str):
                    raise InputError(f"Expected a name and a whole number, not {left!r} and {each!r}.")
                if not _is_number(value):
                    renames[first] = second
                elif float(value) < 0 or not float(value).is_integer():
                    raise InputError(f"The value of {name!r} must be a whole number, not {value}.")
                elif float(value):
                    segments.append(Segment(name, int(float(value))))
        return cls(tuple(segments), renames)


def _is_number(text: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", text) is not None


def is_structure(name: str) -> bool:
    return find_name(name, ("background", *SCRIBBLES)) is None


def case_name(file_name: str) -> str:
    """A file's name without its extension; dots within the name stay."""
    return _EXTENSION.sub("", file_name)


def extension_of(file_name: str) -> str:
    return file_name[len(case_name(file_name)) :].lower()


def read_json(path: Path) -> dict:
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path.name} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path.name} must hold a JSON object.")
    return document


def sidecar_naming(path: Path) -> Naming:
    """Names from `CASE.json`, MONAI Label's index, or an nnU-Net `dataset.json`."""
    folder, case = path.absolute().parent, case_name(path.name)
    documents = []
    if (own := folder / f"{case}.json").is_file():
        documents.append(read_json(own))
    if (index := folder.parent.parent / "datastore_v2.json").is_file() and index.stat().st_size:
        saved = read_json(index).get("objects", {}).get(case, {}).get("labels", {})
        documents.append(saved.get(folder.name, {}).get("info", {}))
    # A data set's description says nothing of other folders that happen to lie in it.
    homes = [folder, folder.parent] if folder.name.lower().startswith("labels") else [folder]
    documents += [read_json(at) for home in homes if (at := home / "dataset.json").is_file()]
    named = (each for each in documents if "labels" in each or "label_info" in each)
    return Naming.from_document(next(named, {}))


def names_note(labels: Labels) -> str:
    """The names as JSON, for formats that have room for a comment but no notion of a segment."""
    if labels.guessed and labels.values == labels.file_values:
        return ""  # a guess must not come to pass for a fact
    rows = [[name, value, labels.algorithm(name)] for name, value in labels.values.items()]
    return json.dumps({"proxyseg_segments": rows, "made_by": labels.made_by})


def read_note(note: str | bytes) -> tuple[tuple[Segment, ...], str]:
    """The segments, and the models that made them. Any other comment says nothing."""
    try:
        parsed = json.loads(note)
        rows = parsed["proxyseg_segments"]
        segments = tuple(Segment(str(name), int(value), 0, Algorithm(how)) for name, value, how in rows)
        return segments, str(parsed["made_by"])
    except (ValueError, KeyError, TypeError):
        return (), ""
