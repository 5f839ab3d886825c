"""The one training loop: a wall-clock budget, resumable, on any number of devices."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, distributed, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from proxyseg.lib.engine.device import best_device, has_bfloat16
from proxyseg.lib.engine.optimisers import OPTIMISERS, polynomial_rate
from proxyseg.lib.memory import reuse_freed_memory

CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_SECONDS = 60
# A longer step means that the process was suspended, which must not use up the budget.
LONGEST_STEP_SECONDS = 20
# Small batches make noisy statistics; the end of a run adapts to the ones used for inference.
FREEZE_NORM_AT = 0.8


class Recipe(Protocol):
    """What is particular to one network's training."""

    @property
    def network(self) -> nn.Module: ...

    def batch(self, rng: Generator) -> tuple[Tensor, ...]: ...

    def loss(self, *batch: Tensor) -> Tensor: ...


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0
    loss: float = 0


def train(
    recipe: Recipe,
    folder: Path,
    minutes: float,
    optimiser: str,
    seed: int = 0,
    pace: float = 1,
    report: Callable[[Progress], object] | None = None,
) -> Progress:
    """Train until `minutes` are spent, counting what the checkpoint in `folder` already took.

    A `pace` under 1 slows the learning, for a network that is trained already and must not forget.
    `report` takes the place of the progress bar.
    """
    reuse_freed_memory()
    device = best_device()
    network = recipe.network.to(device).train()
    optimisers = OPTIMISERS[optimiser](network)
    checkpoint = folder / CHECKPOINT
    progress = _resume(checkpoint, network, optimisers) if checkpoint.exists() else Progress()
    # Only now, since resuming replaces the groups.
    rates = [(group, pace * group["lr"]) for each in optimisers for group in each.param_groups]
    budget = minutes * 60

    with ExitStack() as stack:
        rank = stack.enter_context(process_group())
        _share(*network.state_dict().values())
        bar = stack.enter_context(_progress_bar(progress, budget, hidden=bool(rank or report)))
        log = None if rank else stack.enter_context(SummaryWriter(folder / "tensorboard"))
        batches = iter(_batches(recipe.batch, (seed, rank, progress.steps), device))
        last_tick = last_saved = time.monotonic()
        while progress.seconds < budget:
            share = progress.seconds / budget
            for group, rate in rates:
                group["lr"] = rate * polynomial_rate(share, progress.steps)
            if pace < 1 or (share > FREEZE_NORM_AT and progress.steps > 100):
                _freeze_norms(network)
            loss = _step(recipe, [part.to(device) for part in next(batches)], optimisers)

            now = time.monotonic()
            # Every rank keeps the first one's time, so that all stop on the same step.
            spent = torch.tensor(min(now - last_tick, LONGEST_STEP_SECONDS), device=device)
            _share(spent)
            last_tick = now
            progress.steps += 1
            progress.seconds += spent.item()
            progress.loss += (loss - progress.loss) / min(progress.steps, 100)
            bar.set_postfix_str(f"step {progress.steps}, loss {progress.loss:.3f}", refresh=False)
            bar.update(min(progress.seconds, budget) - bar.n)
            if report:
                report(progress)
            if log:
                log.add_scalar("loss", loss, progress.steps)
                if now - last_saved > CHECKPOINT_SECONDS or progress.seconds >= budget:
                    _save(checkpoint, network, optimisers, progress)
                    last_saved = now
    return progress


def _step(recipe: Recipe, batch: list[Tensor], optimisers: list[Optimizer]) -> float:
    device = batch[0].device
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
        loss = recipe.loss(*batch)
    if not loss.isfinite():
        raise FloatingPointError("Training diverged; the last checkpoint is still sound.")
    loss.backward()
    if distributed.is_initialized():
        for gradient in (each.grad for each in recipe.network.parameters() if each.grad is not None):
            distributed.all_reduce(gradient)
            gradient.div_(distributed.get_world_size())
    nn.utils.clip_grad_norm_(recipe.network.parameters(), 12)
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()
    return loss.item()


@contextmanager
def process_group() -> Iterator[int]:
    """Join the other processes that torchrun started, if any, and give this one's rank."""
    with ExitStack() as stack:
        if distributed.is_torchelastic_launched() and not distributed.is_initialized():
            device = best_device()
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
        yield distributed.get_rank() if distributed.is_initialized() else 0
        if distributed.is_initialized():
            # A rank that exits right after a broadcast may abort, and torchrun then kills the rest.
            distributed.barrier()


def _share(*tensors: Tensor) -> None:
    if distributed.is_initialized():
        for tensor in tensors:
            distributed.broadcast(tensor, 0)


def _freeze_norms(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()


class _Stream(IterableDataset):
    def __init__(self, draw: Callable[[Generator], tuple[Tensor, ...]], seed: tuple) -> None:
        self.draw, self.seed = draw, seed

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        worker = get_worker_info()
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        while True:
            yield self.draw(rng)


def _batches(
    draw: Callable[[Generator], tuple[Tensor, ...]], seed: tuple, device: torch.device
) -> DataLoader:
    """A GPU needs every core to feed it; on a CPU the network already has them all."""
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    workers = min(cores, 16) if device.type == "cuda" else 0
    return DataLoader(_Stream(draw, seed), batch_size=None, num_workers=workers)


def _progress_bar(progress: Progress, budget: float, hidden: bool) -> tqdm:
    layout = "{l_bar}{bar}| {remaining} left{postfix}"
    done = min(progress.seconds, budget)
    return tqdm(total=budget, initial=done, bar_format=layout, disable=hidden, mininterval=2)


def _save(path: Path, network: nn.Module, optimisers: list[Optimizer], progress: Progress) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for weight, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{weight}/{name}": value for name, value in state.items()}
    draft = path.with_suffix(".part")
    packed = {name: value.contiguous() for name, value in tensors.items()}
    save_file(packed, draft, {"progress": json.dumps(asdict(progress))})
    draft.replace(path)


def _resume(path: Path, network: nn.Module, optimisers: list[Optimizer]) -> Progress:
    weights = {}
    states: list[dict] = [{} for _ in optimisers]
    with safe_open(path, "pt") as saved:
        for key in saved.keys():  # noqa: SIM118 (not a dict)
            match key.split("/"):
                case "network", name:
                    weights[name] = saved.get_tensor(key)
                case number, weight, name:
                    states[int(number)].setdefault(int(weight), {})[name] = saved.get_tensor(key)
        progress = Progress(**json.loads(saved.metadata()["progress"]))
    network.load_state_dict(weights)
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return progress
