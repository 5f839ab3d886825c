"""Decoded scans and their `auto` results, within a memory budget."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from proxyseg.lib.api.models import Models
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.errors import ArchiveError, InputError
from proxyseg.lib.imaging.files.reader import read_scan
from proxyseg.lib.workspace.catalogue import Source

logger = logging.getLogger(__name__)


@dataclass
class _Entry:
    stamp: str
    lock: threading.Lock = field(default_factory=threading.Lock)
    opened: OpenScan | None = None


class ScanCache:
    """The least recently used scans go first. The newest stays, however large."""

    def __init__(self, models: Models, limit_bytes: int) -> None:
        self.models, self.limit_bytes = models, limit_bytes
        self._entries: OrderedDict[tuple, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self._warmer = ThreadPoolExecutor(1, "warm")
        self._to_warm: Callable[[], OpenScan] | None = None

    def get(self, source: Source, modality: str | None = None) -> OpenScan:
        key = (source.path, source.series, modality)
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or entry.stamp != source.stamp:
                entry = self._entries[key] = _Entry(source.stamp)
            self._entries.move_to_end(key)
        try:
            with entry.lock:
                if entry.opened is None:
                    scan = self.get(source).scan if modality else read_scan(source.path, source.series)
                    entry.opened = OpenScan(scan.as_modality(modality), self.models)
                return entry.opened
        finally:
            self._trim(key, entry)

    def _trim(self, key: tuple, newest: _Entry) -> None:
        with self._lock:
            if newest.opened is None and self._entries.get(key) is newest:
                del self._entries[key]
            sizes = {key: each.opened.nbytes for key, each in self._entries.items() if each.opened}
            total = sum(sizes.values())
            for other, size in sizes.items():
                # A scan under another modality shares the newest one's voxels.
                if total > self.limit_bytes and other[:2] != key[:2]:
                    del self._entries[other]
                    total -= size

    def warm(self, open_scan: Callable[[], OpenScan]) -> None:
        """Get ready for a first click in the background. Only the latest wish waits its turn."""
        self._to_warm = open_scan
        self._warmer.submit(self._warm, open_scan)

    def _warm(self, open_scan: Callable[[], OpenScan]) -> None:
        try:
            if self._to_warm is open_scan:
                open_scan().prepare_clicks()
        except (InputError, ArchiveError):
            pass  # whoever asks for the scan will be told
        except Exception:
            logger.exception("Preparing a scan failed.")
