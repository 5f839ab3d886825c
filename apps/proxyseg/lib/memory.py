"""How ProxySeg's own processes hold memory."""

import ctypes
import os
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8
# A thin-slice scan is larger, and would leave a hole in the heap that smaller things then split.
LARGEST_KEPT_BYTES = 256 << 20


def reuse_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, only to fault it in again.

    With one arena, threads share what is kept.
    """
    if platform.libc_ver()[0] == "glibc":
        # Huge pages. torch reads this as it makes its first tensor, and child processes inherit it.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        libc = ctypes.CDLL(None)
        libc.mallopt(TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(ARENA_MAX, 1)
        # Older releases of glibc refuse so high a threshold.
        if not libc.mallopt(MMAP_THRESHOLD, LARGEST_KEPT_BYTES):
            libc.mallopt(MMAP_MAX, 0)
