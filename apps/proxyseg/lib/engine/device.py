"""Where networks run, and in what precision."""

import os

import torch

FLOAT32_SWITCH = "PROXYSEG_FLOAT32"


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
