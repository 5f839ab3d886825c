"""Files that can be made again: downloaded series, and scans converted for clients."""

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

# A client may still be reading what it was just told about.
IN_USE_SECONDS = 30


class DiskCache:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self._locks = [threading.Lock() for _ in range(64)]

    def get(self, key: str, fill: Callable[[Path], object]) -> Path:
        """The folder for a key; `fill` writes its files if it is not there yet."""
        digest = hashlib.sha256(key.encode()).hexdigest()[:24]
        entry = self.folder / digest
        with self._locks[int(digest, 16) % len(self._locks)]:
            if not entry.exists():
                with TemporaryDirectory(dir=self.folder, prefix=".draft-") as drafts:
                    (draft := Path(drafts, digest)).mkdir()
                    fill(draft)
                    draft.rename(entry)
                self._trim(keep=entry)
            os.utime(entry)
        return entry

    def _trim(self, keep: Path) -> None:
        entries = sorted((each.stat().st_mtime, each) for each in self.folder.glob("[!.]*"))
        sizes = {each: sum(file.stat().st_size for file in each.glob("*")) for _, each in entries}
        total = sum(sizes.values())
        for used_at, each in entries:
            if total > self.limit_bytes and each != keep and time.time() - used_at > IN_USE_SECONDS:
                shutil.rmtree(each, ignore_errors=True)
                total -= sizes[each]
