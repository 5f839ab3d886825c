"""Where networks run, and in what precision."""

import ctypes
import os
import platform

import torch

FLOAT32_SWITCH = "PROXYSEG_FLOAT32"
# With huge pages for its large tensors, a pass over the body takes a twentieth of the page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Only native support counts: emulated bfloat16 is slower than float32."""
    if os.environ.get(FLOAT32_SWITCH) == "1":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def reuse_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
