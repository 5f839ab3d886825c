"""Decoded scans and their `auto` results, within a memory budget."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cachetools import TTLCache

from proxyseg.lib.api.methods import Atlases, no_atlases
from proxyseg.lib.api.models import Models
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.errors import ArchiveError, InputError
from proxyseg.lib.imaging.files.reader import read_scan
from proxyseg.lib.workspace.catalogue import Source

logger = logging.getLogger(__name__)

SITTING_SECONDS = 30 * 60


@dataclass
class _Entry:
    stamp: str
    lock: threading.Lock = field(default_factory=threading.Lock)
    opened: OpenScan | None = None


class ScanCache:
    """The least recently used scans go first. The newest stays, however large."""

    def __init__(
        self, current: Callable[[], Models], limit_bytes: int, atlases: Atlases = no_atlases
    ) -> None:
        self.current, self.limit_bytes, self.atlases = current, limit_bytes, atlases
        self._sittings: TTLCache = TTLCache(1000, SITTING_SECONDS)
        self._entries: OrderedDict[tuple, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self._warmer = ThreadPoolExecutor(1, "warm")
        self._to_warm: Callable[[], OpenScan] | None = None

    def get(self, source: Source, modality: str | None = None, clicking: bool = False) -> OpenScan:
        """A scan on which someone is `clicking` keeps its models, whatever is promoted meanwhile."""
        key, current = (source.path, source.series, modality), self.current()
        with self._lock:
            models = self._sittings.get(key[:2], current)
            if clicking:
                self._sittings[key[:2]] = models
            entry = self._entries.get(key)
            if entry is None or entry.stamp != source.stamp:
                entry = self._entries[key] = _Entry(source.stamp)
            self._entries.move_to_end(key)
        try:
            with entry.lock:
                if entry.opened is None:
                    scan = self.get(source).scan if modality else read_scan(source.path, source.series)
                    entry.opened = OpenScan(scan.as_modality(modality), models, self.atlases)
                elif entry.opened.models is not models:
                    entry.opened = OpenScan(entry.opened.scan, models, self.atlases)
                return entry.opened
        finally:
            self._trim(key, entry)

    def end_sitting(self, source: Source) -> None:
        with self._lock:
            self._sittings.pop((source.path, source.series), None)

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
                opened = open_scan()
                opened.prepare_clicks()
                _ = opened.scan.fingerprint
        except (InputError, ArchiveError):
            pass  # whoever asks for the scan will be told
        except Exception:
            logger.exception("Preparing a scan failed.")
