"""The submitted cases: what each can teach, whose it is, and whether it trains or judges."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from sqlite3 import Row

import numpy as np

from proxyseg.lib.errors import ArchiveError, InputError
from proxyseg.lib.imaging.drawing import occupied_slices
from proxyseg.lib.imaging.files.reader import read_labels
from proxyseg.lib.imaging.organs import find_name, is_placeholder
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.workspace.feedback import Feedback, Joined
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submission import partly_contoured

LEAST_JUDGES = 2
HELD_OUT_SHARE = 0.2
PATIENT_IN_NAME = re.compile(r"(?i)(?<![a-z])(?:sub(?:ject)?|pat(?:ient)?|pt)[-_ ]?(\d+|(?<=[-_ ])[a-z\d]+)")
CURRENT = """FROM current JOIN scans ON scans.id = current.scan JOIN versions ON number = current.version
    LEFT JOIN lessons ON lessons.version = number LEFT JOIN patients ON patients.key = patient
    WHERE current.tag = 'final' AND scans.state = 'listed'"""


@dataclass(frozen=True)
class Marks:
    """How one structure was annotated."""

    touched: bool
    partly: bool

    @property
    def can_judge(self) -> bool:
        return self.touched and not self.partly


@dataclass(frozen=True)
class SubmittedCase:
    scan: str
    version: int
    patient: str
    held_out: bool
    modality: str
    organs: Mapping[str, Marks]


class Submitted:
    def __init__(self, studies: Studies) -> None:
        self.studies, self.db, self.feedback = studies, studies.db, Feedback(studies.db)

    def cases(self) -> list[SubmittedCase]:
        """Oldest first. Those not yet looked at are read now."""
        for scan_id in self.unread():
            with suppress(InputError, ArchiveError):
                self.note(scan_id)
        return self.noted()

    def unread(self) -> list[str]:
        return self.db.column(f"SELECT scans.id {CURRENT} AND patient IS NULL ORDER BY number")

    def noted(self) -> list[SubmittedCase]:
        sql = (
            f"SELECT scans.id, number, patient, held_out, modality, organs {CURRENT} AND patient IS NOT NULL"
        )
        return [
            SubmittedCase(
                scan,
                number,
                patient,
                bool(held),
                modality,
                {n: Marks(**m) for n, m in json.loads(organs).items()},
            )
            for scan, number, patient, held, modality, organs in self.db.all(f"{sql} ORDER BY number")
        ]

    def latest_version(self) -> int:
        """A label that was only found in an archive is no news until someone opens it."""
        sql = """SELECT max(number) FROM current JOIN versions ON number = version
            WHERE current.tag = 'final' AND state = 'saved'"""
        return self.db.one(sql)[0] or 0

    def read(self, scan_id: str, number: int) -> tuple[Volume, dict[str, Joined]]:
        """The scan, and its structures under the site's spelling of their names."""
        _, scan = self.studies.open(scan_id)
        version = self.db.one("SELECT * FROM versions WHERE number = ?", number)
        if version["state"] != "saved" or version["content"] != scan.fingerprint:
            raise InputError(f"Label version {number} does not fit the scan as it is now.")
        labels, names = read_labels(self.db.folder / version["file"], scan), self.studies.history.numbering()
        regions = {find_name(name, names) or name: each for name, each in labels.upright().present.items()}
        return scan, self.feedback.join(version, regions)

    def note(self, scan_id: str) -> None:
        version = self.studies.label(scan_id, "final")
        scan, joined = self.read(scan_id, version["number"])
        partly = partly_contoured(json.loads(version["info"]))
        organs = {
            name: Marks(each.touched, find_name(name, partly) is not None)
            for name, each in joined.items()
            if not (is_placeholder(name) or _is_unfilled(each.region))
        }
        patient = _patient(self.studies.catalogue.get(scan_id), scan)
        with self.db.transaction():
            # A copy of a scan under another name is the same patient.
            sql = "SELECT patient FROM lessons JOIN versions ON number = version WHERE content = ? LIMIT 1"
            patient = next(iter(self.db.column(sql, scan.fingerprint)), patient)
            self.db.run(
                "INSERT OR IGNORE INTO patients VALUES (?, ?)",
                patient,
                self._needs_judge(scan.modality, organs),
            )
            described = json.dumps({name: asdict(marks) for name, marks in organs.items()})
            self.db.run(
                "REPLACE INTO lessons VALUES (?, ?, ?, ?)",
                version["number"],
                patient,
                scan.modality,
                described,
            )

    def _needs_judge(self, modality: str, organs: Mapping[str, Marks]) -> bool:
        """A new patient is held out if one of their organs is short of judges, and has more teachers."""
        cases = [each for each in self.noted() if each.modality == modality]
        for name in (name for name, marks in organs.items() if marks.can_judge):
            teachers, judges = (len(each) for each in patients_with(name, cases))
            if judges < min(teachers, max(LEAST_JUDGES, int(HELD_OUT_SHARE * (teachers + judges + 1)))):
                return True
        return False


def patients_with(organ: str, cases: list[SubmittedCase]) -> tuple[set[str], set[str]]:
    """Those who can teach an organ, and those who can judge it."""
    holders = [each for each in cases if organ in each.organs]
    return (
        {each.patient for each in holders if not each.held_out},
        {each.patient for each in holders if each.held_out and each.organs[organ].can_judge},
    )


def _is_unfilled(region: Region) -> bool:
    """Slices that were drawn and never filled in would teach that the organ has gaps."""
    turned = (region.transposed(axes) for axes in ((0, 1, 2), (1, 0, 2), (2, 0, 1)))
    runs = (np.diff(occupied_slices(each)) for each in turned)
    return any(len(steps) and np.median(steps) > 1 for steps in runs)


def _patient(row: Row, scan: Volume) -> str:
    stated = json.loads(row["info"]).get("PatientID") or (
        scan.frames and scan.frames[0].header.get("PatientID")
    )
    named = PATIENT_IN_NAME.search(row["id"])
    key = str(stated or (named and named[1].casefold()) or scan.fingerprint)
    return hashlib.sha256(key.encode()).hexdigest()[:16]
