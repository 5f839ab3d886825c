"""Organ names, and what goes with them in files: values, colours and codes."""

import colorsys
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

Colour = tuple[int, int, int]
UNNAMED = "structure"


@dataclass(frozen=True)
class Organ:
    colour: Colour
    snomed: str
    meaning: str
    side: str | None = None


ORGANS = {
    "liver": Organ((221, 130, 101), "10200004", "Liver"),
    "spleen": Organ((170, 110, 210), "78961009", "Spleen"),
    "kidney_right": Organ((80, 170, 240), "64033007", "Kidney", "right"),
    "kidney_left": Organ((70, 210, 200), "64033007", "Kidney", "left"),
    "stomach": Organ((240, 140, 190), "69695003", "Stomach"),
    "pancreas": Organ((250, 210, 70), "15776009", "Pancreas"),
    "gallbladder": Organ((110, 200, 80), "28231008", "Gallbladder"),
    "aorta": Organ((235, 60, 60), "15825003", "Aorta"),
    "bowel": Organ((200, 175, 130), "113276009", "Intestine"),
}
DEFAULT_VALUES = {name: value for value, name in enumerate(ORGANS, 1)}

_SIDES = {"l": "left", "lt": "left", "left": "left", "r": "right", "rt": "right", "right": "right"}
_RUN_TOGETHER = re.compile(f"({'|'.join(_SIDES)})?kidney({'|'.join(_SIDES)})?")
_SYNONYMS = {"aaorta": "aorta", "bowels": "bowel", "intestine": "bowel", "intestines": "bowel"}


def name_key(name: str) -> str:
    """What two spellings of one structure share, whatever their case, separators and word order."""
    words = re.findall(r"[^\W_]+", name.casefold())
    if kidney := _RUN_TOGETHER.fullmatch("".join(words)):
        words = ["kidney", *filter(None, kidney.groups())]
    stem = "".join(word for word in words if word not in _SIDES)
    return "_".join([_SYNONYMS.get(stem, stem), *(_SIDES[w] for w in words if w in _SIDES)])


def standard_name(name: str) -> str:
    """Our spelling for an organ that we know; any other name stays as its author wrote it."""
    key = name_key(name)
    return key if key in ORGANS else " ".join(name.split())


def is_placeholder(name: str) -> bool:
    """Such a name means one thing in this scan, and another in the next."""
    return bool(re.fullmatch(rf"(?i)\s*((segment|label)[_ ]?\d+|background|{UNNAMED})?\s*", name))


def find_name(name: str, among: Iterable[str]) -> str | None:
    matches = [other for other in among if name_key(other) == name_key(name)]
    return name if name in matches else next(iter(matches), None)


def number_names(names: Iterable[str]) -> dict[str, int]:
    """Default values for the organs that have one, and the values after those for the rest."""
    spare = iter(range(len(ORGANS) + 1, 1 << 16))
    return {name: DEFAULT_VALUES.get(name) or next(spare) for name in names}


def colour_of(name: str) -> Colour:
    if name in ORGANS:
        return ORGANS[name].colour
    hue = zlib.crc32(name_key(name).encode()) % 360 / 360
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, 0.95))
    return red, green, blue
