"""A trained model on disk: a folder with its weights, its plan and its card."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from proxyseg.lib.engine.device import best_device, has_bfloat16
from proxyseg.lib.errors import InputError
from proxyseg.lib.output import replacing

WEIGHTS, PLAN, CARD = "weights.safetensors", "plan.json", "README.md"


class Planned(Protocol):
    @property
    def window(self) -> tuple[float, float]:
        """The CT intensities that the network sees."""

    @property
    def case_mm(self) -> tuple[float, ...]:
        """The finest spacing at which training cases are stored."""

    def build(self) -> Any:
        """The untrained network, which has a `fused` method that readies it for inference."""


PlanT = TypeVar("PlanT", bound=Planned)


@dataclass(frozen=True, eq=False)
class Model(Generic[PlanT]):
    """Ready for inference. `version` is the start of the weights' SHA-256."""

    plan: PlanT
    network: Any
    version: str


def load_model(folder: Path, kind: type[PlanT], dtype: torch.dtype | None = None) -> Model[PlanT]:
    """On the best device and, unless told otherwise, in the fastest precision that it has."""
    try:
        plan = read_plan(folder, kind)
        stored = (folder / WEIGHTS).read_bytes()
        network = plan.build()
        network.load_state_dict(load(stored))
    except (OSError, ValidationError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{folder} holds no usable model: {error}") from error
    device = best_device()
    dtype = dtype or (torch.bfloat16 if has_bfloat16(device) else torch.float32)
    return Model(plan, network.fused().to(device, dtype), hashlib.sha256(stored).hexdigest()[:12])


def inherit(network: nn.Module, folder: Path) -> None:
    """Start from a trained model. Outputs for organs that it lacks keep their first values."""
    own = network.state_dict()
    for name, learned in load((folder / WEIGHTS).read_bytes()).items():
        if name not in getattr(network, "not_inherited", ()):
            shared = tuple(slice(min(sizes)) for sizes in zip(learned.shape, own[name].shape, strict=True))
            own[name][shared] = learned[shared]


_adapter = cache(TypeAdapter)


def read_plan(folder: Path, kind: type[PlanT]) -> PlanT:
    return _adapter(kind).validate_json((folder / PLAN).read_bytes())


def write_plan(folder: Path, plan: Planned) -> None:
    with replacing(folder / PLAN) as draft:
        draft.write_bytes(TypeAdapter(type(plan)).dump_json(plan, indent=2) + b"\n")


def save_model(folder: Path, plan: Planned, network: nn.Module) -> None:
    halves = {
        name: (value.half() if value.is_floating_point() else value).contiguous()
        for name, value in network.state_dict().items()
    }
    write_plan(folder, plan)
    with replacing(folder / WEIGHTS) as draft:
        draft.write_bytes(save(halves))
