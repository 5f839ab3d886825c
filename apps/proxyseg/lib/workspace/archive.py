"""A DICOMweb archive as the source of scans and the home of submitted labels."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from sqlite3 import Row
from typing import Any

import pydicom
import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian

from proxyseg.lib.errors import ArchiveError, InputError
from proxyseg.lib.imaging.files.checks import check_voxel_count
from proxyseg.lib.imaging.files.writer import write_labels
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.volume import MODALITIES, Volume
from proxyseg.lib.workspace.catalogue import Catalogue, Found, Source
from proxyseg.lib.workspace.database import Workspace
from proxyseg.lib.workspace.disk_cache import DiskCache
from proxyseg.lib.workspace.history import FINAL, History

# Only a series described so is a submitted label. Other SEGs may be any program's guess.
SUBMITTED = "ProxySeg submitted label"
PAGE = 100
TIMEOUT_SECONDS = (3, 60)
FIELDS = ("StudyInstanceUID", "SeriesDescription", "SeriesNumber", "NumberOfSeriesRelatedInstances")
STAMP = "%Y%m%d%H%M%S.%f"

# Its log lines hold every address that it asks for.
logging.getLogger("dicomweb_client").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class ArchiveSettings:
    label_format: str = "seg"
    login: tuple[str, str] | None = field(default=None, repr=False)
    prefixes: tuple[str | None, str | None, str | None] = (None, None, None)


class _Session(requests.Session):
    def request(self, *args: Any, **options: Any) -> requests.Response:
        options["timeout"] = TIMEOUT_SECONDS
        return super().request(*args, **options)


class Archive:
    def __init__(self, url: str, workspace: Workspace, cache: DiskCache, settings: ArchiveSettings) -> None:
        self.url, self.db, self.cache, self.settings = url.rstrip("/"), workspace, cache, settings
        self.catalogue, self.history = Catalogue(workspace), History(workspace)
        self._listing = threading.Lock()

    @contextmanager
    def _client(self) -> Iterator[DICOMwebClient]:
        with _Session() as session:
            session.auth = self.settings.login
            client = DICOMwebClient(self.url, session, *self.settings.prefixes, permissive_uid=True)
            client.set_http_retry_params(retry=False)
            try:
                yield client
            except InputError:
                raise
            except (requests.RequestException, ValueError) as error:
                status = getattr(getattr(error, "response", None), "status_code", None)
                raise ArchiveError(
                    f"The archive answered {status}." if status else "The archive cannot be reached."
                ) from error

    def forward(self, path: str, query: str, accept: str, is_search: bool) -> requests.Response:
        """A client's own request, whose reply the caller must close."""
        address = "/".join(filter(None, (self.url, self.settings.prefixes[0 if is_search else 1], path)))
        try:
            return requests.get(
                address, query, headers={"Accept": accept}, auth=self.settings.login,
                timeout=TIMEOUT_SECONDS, stream=True, allow_redirects=False,
            )  # fmt: skip
        except requests.RequestException as error:
            raise ArchiveError("The archive cannot be reached.") from error

    def refresh(self) -> None:
        with self._listing, self._client() as client:
            scans = [each for modality in MODALITIES for each in _search(client, Modality=modality)]
            self.catalogue.reconcile("", map(_as_found, scans))
            # Archives need not match on a description, so that is checked here.
            for series in chain(_search(client, Modality="SEG"), _search(client, Modality="RTSTRUCT")):
                origin = f"{series.StudyInstanceUID}/{series.SeriesInstanceUID}"
                if series.get("SeriesDescription") == SUBMITTED and not self.history.knows(origin):
                    self._note_label(client, origin)

    def _note_label(self, client: DICOMwebClient, origin: str) -> None:
        """Another workspace submitted this. Only its header is fetched until someone opens it."""
        study, series = origin.split("/")
        for document in client.retrieve_series_metadata(study, series)[:1]:
            wanted = ("00081115", "30060010", "00080015", "00081070")
            header = Dataset.from_json({tag: document[tag] for tag in wanted if tag in document})
            referred = (each.value for each in header.iterall() if each.keyword == "SeriesInstanceUID")
            scan_id = next((each for each in referred if self.catalogue.find(each)), None)
            when = time.time()
            with suppress(ValueError, AttributeError):
                when = min(
                    when,
                    datetime.strptime(header.InstanceCoercionDateTime, f"{STAMP}%z").timestamp(),
                )
            with self.db.transaction():
                if scan_id and not self.history.knows(origin):
                    author = str(header.get("OperatorsName") or "archive")
                    self.history.add(scan_id, FINAL, "unchecked", author, {}, origin=origin, saved_at=when)

    def source(self, scan: Row) -> Source:
        return Source(self._download(scan["path"], scan["stamp"]), None, scan["stamp"])

    def label_file(self, origin: str) -> Path:
        return self._download(origin, "") / "0.dcm"

    def _download(self, path: str, stamp: str) -> Path:
        study, series = path.split("/")

        def fill(folder: Path) -> None:
            with self._client() as client:
                as_stored = (("application/dicom", "*"),)
                for number, instance in enumerate(client.iter_series(study, series, media_types=as_stored)):
                    check_voxel_count((instance.get("Columns", 1), instance.get("Rows", 1), number + 1))
                    instance.save_as(folder / f"{number}.dcm")
            if stamp.isdecimal() and len(list(folder.iterdir())) < int(stamp):
                raise ArchiveError("The archive sent only part of the series.")

        return self.cache.get(f"{path}|{stamp}", fill)

    def send(self, version: Row, labels: Labels, scan: Volume) -> None:
        """Sending again after a failure stores the same instance, not a second one."""
        with self.db.scratch() as folder:
            write_labels(labels, path := Path(folder, "label.dcm"), scan, self.settings.label_format)
            instance = pydicom.dcmread(path)
        seed = f"{version['file']}|{version['number']}|{self.settings.label_format}"
        instance.SeriesInstanceUID, instance.SOPInstanceUID = (
            f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, seed + part).int}" for part in ("series", "instance")
        )
        instance.file_meta.MediaStorageSOPInstanceUID = instance.SOPInstanceUID
        # DICOMweb forbids implicit VR, in which an RTSTRUCT file is written.
        instance.file_meta.TransferSyntaxUID, instance.is_implicit_VR = ExplicitVRLittleEndian, False
        instance.SeriesDescription = SUBMITTED
        instance.OperatorsName = version["author"].replace("\\", "/")[:64]
        saved = datetime.fromtimestamp(version["saved_at"], UTC)
        instance.InstanceCoercionDateTime = saved.strftime(f"{STAMP}%z")
        # Noted first, so that a listing does not take it for someone else's.
        self.history.update(version, origin=f"{instance.StudyInstanceUID}/{instance.SeriesInstanceUID}")
        with self._client() as client:
            if client.store_instances([instance]).get("FailedSOPSequence"):
                raise ArchiveError("The archive refused the label.")


def _search(client: DICOMwebClient, **filters: str) -> Iterator[Dataset]:
    """A page at a time until one brings nothing new, since an archive may cap a page's size."""
    seen: set[str] = set()
    while True:
        page = client.search_for_series(limit=PAGE, offset=len(seen), fields=FIELDS, search_filters=filters)
        fresh = [each for each in map(Dataset.from_json, page) if each.SeriesInstanceUID not in seen]
        if not fresh:
            return
        seen.update(each.SeriesInstanceUID for each in fresh)
        yield from fresh


def _as_found(series: Dataset) -> Found:
    series_uid = str(series.SeriesInstanceUID)
    keywords = ("StudyInstanceUID", "SeriesInstanceUID", "Modality", "SeriesDescription")
    info = {keyword: str(series.get(keyword) or "") for keyword in keywords}
    stamp = str(series.get("NumberOfSeriesRelatedInstances") or "")
    return Found(
        series_uid,
        (series_uid,),
        f"{series.StudyInstanceUID}/{series_uid}",
        stamp,
        series_uid=series_uid,
        info=info,
    )
