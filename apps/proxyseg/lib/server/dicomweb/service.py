"""The studies as a read-only DICOMweb service."""

import json
import threading
from collections.abc import Mapping
from sqlite3 import Row

from cachetools import TTLCache
from pydicom.datadict import keyword_for_tag

from proxyseg.lib.errors import NotFoundError
from proxyseg.lib.imaging.files.as_dicom import PresentedSeries
from proxyseg.lib.server.dicomweb import instances, search
from proxyseg.lib.server.dicomweb.instances import Instance
from proxyseg.lib.server.dicomweb.search import Attributes
from proxyseg.lib.workspace.studies import Studies

# A viewer asks for every frame at once, and each must not cost a look at the disk.
FRESH_SECONDS = 10
INSTANCE_KEYS = (
    "00080016",
    "00080018",
    "00200013",
    "00280010",
    "00280011",
    "00280100",
    "00280008",
    "0020000D",
    "0020000E",
)


class DicomWeb:
    def __init__(self, studies: Studies) -> None:
        self.studies, self.catalogue = studies, studies.catalogue
        self._recent: TTLCache = TTLCache(2, FRESH_SECONDS)
        self._lock = threading.Lock()

    def series(self, study: str | None, query: Mapping[str, str]) -> list[Attributes]:
        """A DICOM scan's upright copy is found only by its UID, so that no scan is listed twice."""
        filters = search.filters_of(query)
        if scan := self.catalogue.presented_as(
            study or filters.get("StudyInstanceUID") or filters.get("SeriesInstanceUID", "")
        ):
            found = [search.describe(scan, upright=True)]
        else:
            rows = self.studies.db.all("SELECT * FROM scans WHERE state = 'listed' ORDER BY id")
            found = [search.describe(scan, upright=False) for scan in rows]
        unique = {each["SeriesInstanceUID"]: each for each in found}
        return [each for each in unique.values() if study in (None, each["StudyInstanceUID"])]

    def instances(self, study: str, series: str | None) -> dict[str, Instance]:
        if series is None:
            uids = [each["SeriesInstanceUID"] for each in self.series(study, {})]
            found = {key: instance for uid in uids for key, instance in self.instances(study, uid).items()}
        else:
            with self._lock:
                if not (found := self._recent.get((study, series), {})):
                    found = self._recent[study, series] = self._read(study, series)
        if not found:
            raise NotFoundError("There is no such study or series.")
        return found

    def _read(self, study: str, series: str) -> dict[str, Instance]:
        view = self.catalogue.presented_as(series)
        rows = [view] if view else self.catalogue.with_series(series)
        wanted = {"StudyInstanceUID": study, "SeriesInstanceUID": series}.items()
        fitting = (row for row in rows if wanted <= search.describe(row, bool(view)).items())
        return {each.sop_uid: each for row in fitting for each in self._instances(row, bool(view))}

    def _instances(self, row: Row, upright: bool) -> list[Instance]:
        _, scan = self.studies.open(row["id"])
        if json.loads(row["info"]).get("Modality", "CT") != scan.modality:
            self.catalogue.update_info(row["id"], {"Modality": scan.modality})
        if upright:
            return list(instances.presented(PresentedSeries(scan.upright(), row["id"], row["view_uid"])))
        return list(instances.as_stored(scan))


def summary(instance: Instance) -> Attributes:
    """What a search shows of it."""
    metadata = instance.metadata()
    present = (key for key in INSTANCE_KEYS if metadata.get(key, {}).get("Value"))
    return {keyword_for_tag(int(key, 16)): str(metadata[key]["Value"][0]) for key in present}
