"""A list of scans, as a spreadsheet saves it."""

import csv
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.naming import case_name
from proxyseg.lib.imaging.files.reader import is_raster

COLUMNS = {
    **dict.fromkeys(("path", "image", "file", "filename", "filepath", "imagepath", "scan", "folder"), "path"),
    **dict.fromkeys(("id", "case", "caseid", "name", "patient", "patientid", "subject", "subjectid"), "id"),
    "series": "series",
    "modality": "modality",
}
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Listed:
    id: str
    path: Path
    series: str | None = None
    modality: str | None = None


def read_scan_list(file: Path) -> list[Listed]:
    """Paths are relative to the list. A scan listed twice counts once."""
    try:
        text = file.read_text("utf-8-sig")
        columns, rows = _find_table(text, file.parent)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f'{file.name} is not a list in UTF-8. Save it as "CSV UTF-8".') from error
    if not columns:
        raise InputError(f'{file.name} has no column called "path". Put that above the scans\' paths.')
    scans: dict[str, Listed] = {}
    for line, row in rows:
        cells = {key: row[at] for key, at in columns.items() if at < len(row)}
        if not any(cells.values()) or _header(row) == columns:
            continue
        if not cells.get("path"):
            raise InputError(f"{file.name}, line {line}: there is no path.")
        path = _resolve(cells["path"], file.parent)
        rest = (path, cells.get("series") or None, cells.get("modality", "").upper()[:2] or None)
        # Without ids, scans that share a name are told apart by their folders and series.
        longer = (
            " ".join(filter(None, ("/".join(path.parts[-depth:]), rest[1])))
            for depth in range(2, len(path.parts) + 1)
        )
        names = [cells["id"]] if cells.get("id") else [case_name(path.name), *longer]
        scan = next((each for name in names if scans.get(name, each := Listed(name, *rest)) == each), None)
        if scan is None:
            raise InputError(f"{file.name}, line {line}: the id {names[0]!r} is already another scan's.")
        scans[scan.id] = scan
    return list(scans.values())


def _resolve(text: str, folder: Path) -> Path:
    return (folder / text.replace("\\", "/")).absolute()


def _header(row: list[str]) -> dict[str, int]:
    """Each known column's place. Of two words for one column, the one that COLUMNS lists first counts."""
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in row]
    return {key: words.index(word) for word, key in reversed(COLUMNS.items()) if word in words}


def _find_table(text: str, folder: Path) -> tuple[dict[str, int], list[tuple[int, list[str]]]]:
    """The columns and the rows below them, under the separator that yields most columns."""
    tables = []
    for separator in SEPARATORS:
        parser = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        cleaned = ((parser.line_num, [cell.strip() for cell in row]) for row in parser)
        rows = [(line, row) for line, row in cleaned if any(row) and not row[0].startswith("# ")]
        headers = [
            (columns, at) for at, (_, row) in enumerate(rows[:20]) if "path" in (columns := _header(row))
        ]
        if headers:
            columns, at = max(headers, key=lambda each: len(each[0]))
            tables.append(((2, len(columns), len(rows[at][1])), columns, rows[at + 1 :]))
        elif rows and not any(rows[0][1][1:]) and _is_scan(_resolve(rows[0][1][0], folder)):
            tables.append(((1, 0, len(rows[0][1])), {"path": 0}, rows))
    return max(tables, key=lambda table: table[0])[1:] if tables else ({}, [])


def _is_scan(path: Path) -> bool:
    return os.path.exists(path) or is_raster(path)  # noqa: PTH110 (Path raises on a long name)
