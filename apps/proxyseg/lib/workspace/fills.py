"""Which slices of a filled structure a person drew.

No client says so, and no format has room for it. So recent fills are kept, and a labelmap that
comes back is compared with them.
"""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from proxyseg.lib.imaging.drawing import Drawing, occupied_slices, on_slices
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.output import replacing

MOST_FILLS = 2000
MOST_COMPARED = 48


class FillMemory:
    """One scan's fills, in a folder that many scans and processes share."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint

    def recall(self, current: Region, hidden: Region) -> Drawing | None:
        """The drawing behind an earlier fill, with each slice that has changed since, if this is one.

        `hidden` lies under other structures, where a flat labelmap cannot show this one.
        """
        matches = []
        for path in _newest_first(self.folder, f"{self.fingerprint}-*.npz")[:MOST_COMPARED]:
            with suppress(OSError, BadZipFile), np.load(path) as stored:
                matches += _match(stored, current, hidden)
        return min(matches, key=lambda match: match[0])[1] if matches else None

    def remember(self, drawing: Drawing, result: Region) -> None:
        """`result` has the drawing's axes."""
        filled = np.setdiff1d(occupied_slices(result), drawing.slices)
        if not len(filled):
            return
        strokes = on_slices(drawing.region, filled)
        arrays: dict = {"axis": drawing.axis, "drawn": drawing.slices, "filled": filled}
        arrays |= {"result": np.void(result.to_bytes()), "strokes": np.void(strokes.to_bytes())}
        digest = hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in arrays.values()))
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self.folder / f"{self.fingerprint}-{digest.hexdigest()[:16]}.npz") as draft:
                np.savez(draft, **arrays)
            for old in _newest_first(self.folder, "*.npz")[MOST_FILLS:]:
                old.unlink(missing_ok=True)
        except OSError as error:
            logging.getLogger(__name__).warning("The drawn slices cannot be remembered: %s", error)


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    dated = []
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            dated.append((path.stat().st_mtime_ns, path))
    return [path for _, path in sorted(dated, reverse=True)]


def _match(stored: np.lib.npyio.NpzFile, current: Region, hidden: Region) -> list[tuple[int, Drawing]]:
    """How many slices differ, and the drawing. Most filled slices must remain, and one be as it was."""
    drawing, filled = Drawing(int(stored["axis"]), current, stored["drawn"]), stored["filled"]
    current, hidden = drawing.turned(current), drawing.turned(hidden)
    remaining = np.intersect1d(filled, occupied_slices(current))
    if 2 * len(remaining) <= len(filled):
        return []
    result = Region.from_bytes(stored["result"].tobytes())
    changed = occupied_slices((current - result) | (result - current - hidden))
    if np.isin(remaining, changed).all():
        return []
    slices = np.union1d(drawing.slices, changed)
    region = on_slices(current, slices) | (Region.from_bytes(stored["strokes"].tobytes()) & current)
    return [(len(changed), Drawing(drawing.axis, region, slices))]
