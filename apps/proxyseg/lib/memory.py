"""How ProxySeg's own processes hold memory."""

import ctypes
import os
import platform

TRIM_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, only to fault it in again.

    With one arena, threads share what is kept.
    """
    if platform.libc_ver()[0] == "glibc":
        # Huge pages. torch reads this as it makes its first tensor, and child processes inherit it.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        libc = ctypes.CDLL(None)
        for option, value in ((MMAP_MAX, 0), (TRIM_THRESHOLD, 2**31 - 1), (ARENA_MAX, 1)):
            libc.mallopt(option, value)
