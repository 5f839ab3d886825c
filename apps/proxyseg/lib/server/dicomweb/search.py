"""QIDO-RS over the catalogue. Attributes are text, by keyword, until they go into a reply."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import product
from sqlite3 import Row

from pydicom.datadict import dictionary_VR, keyword_for_tag, tag_for_keyword

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.as_dicom import STUDY_KEYS, identity

Attributes = dict[str, str]
NAME_GROUPS = ("Alphabetic", "Ideographic", "Phonetic")


def describe(scan: Row, upright: bool) -> Attributes:
    """A scan that is not DICOM counts as CT until it has been read."""
    if scan["header"] and not upright:
        return json.loads(scan["header"])
    return identity(scan["id"], scan["view_uid"], json.loads(scan["info"]).get("Modality", "CT"))


def studies_of(series: Iterable[Attributes]) -> list[Attributes]:
    groups = defaultdict(list)
    for each in series:
        groups[each["StudyInstanceUID"]].append(each)
    return [
        {key: group[0][key] for key in STUDY_KEYS}
        | {
            "ModalitiesInStudy": "\\".join(sorted({each["Modality"] for each in group})),
            "NumberOfStudyRelatedSeries": str(len(group)),
            "NumberOfStudyRelatedInstances": str(
                sum(int(e.get("NumberOfSeriesRelatedInstances", 0)) for e in group) or ""
            ),
        }
        for group in groups.values()
    ]


def filters_of(query: Mapping[str, str]) -> Attributes:
    """Keys may be keywords or tags."""
    named = {
        keyword_for_tag(int(k, 16)) if re.fullmatch(r"[0-9A-Fa-f]{8}", k) else k: v for k, v in query.items()
    }
    return {key: value for key, value in named.items() if value and tag_for_keyword(key)}


def search(found: Iterable[Attributes], query: Mapping[str, str]) -> list[dict]:
    """One page of matches in DICOM's JSON. A key that this level lacks does not filter."""
    if not all(re.fullmatch(r"[0-9]{1,9}", query.get(key, "0")) for key in ("offset", "limit")):
        raise InputError("offset and limit must be whole numbers.")
    filters = filters_of(query)
    matches = [
        each for each in found if all(_matches(k, each[k], v) for k, v in filters.items() if k in each)
    ]
    page = matches[int(query.get("offset", 0)) :][: int(query.get("limit", len(matches)))]
    return [
        {f"{tag_for_keyword(key):08X}": _element(key, value) for key, value in each.items()} for each in page
    ]


def _matches(keyword: str, value: str, wanted: str) -> bool:
    kind = dictionary_VR(keyword)
    if kind in ("DA", "TM") and "-" in wanted:
        low, _, high = wanted.partition("-")
        return bool(value) and low <= value and value[: len(high)] <= high
    wanted = wanted.replace("[", "[[]")
    if kind in ("UI", "CS"):
        return any(fnmatchcase(*pair) for pair in product(value.split("\\"), re.split(r"[,\\]", wanted)))
    spellings = [value, *value.split("=")] if kind == "PN" else [value]
    return any(fnmatchcase(each.casefold(), wanted.casefold()) for each in spellings)


def _element(keyword: str, value: str) -> dict:
    kind = dictionary_VR(keyword)
    if not value or (kind in ("IS", "US") and not re.fullmatch(r"-?[0-9]+", value)):
        return {"vr": kind}
    values = (
        [{group: name for group, name in zip(NAME_GROUPS, value.split("="), strict=False) if name}]
        if kind == "PN"
        else [int(value)]
        if kind in ("IS", "US")
        else value.split("\\")
    )
    return {"vr": kind, "Value": values}
