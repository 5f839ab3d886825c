"""The optimisers that the training loop offers, and their one schedule."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer


class Muon(Optimizer):
    """Momentum whose update is orthogonalised (Jordan et al., 2024).

    torch's own takes only matrices and works in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                average = self.state[kernel].setdefault("average", torch.zeros_like(kernel))
                average.lerp_(kernel.grad, 1 - group["momentum"])
                ahead = kernel.grad.lerp(average, group["momentum"]).movedim(1, -1)
                update = _orthogonalise(ahead.flatten(1))
                # Scaled to the size of an AdamW update, so that one learning rate serves both.
                rate = group["lr"] * 0.2 * max(update.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=rate)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which push every singular value towards one."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # Iterating on the small Gram matrix touches the wide one only twice.
    gram = matrix @ matrix.T
    product = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix


def _muon(network: nn.Module) -> list[Optimizer]:
    kernels = [weight for weight in network.parameters() if weight.ndim > 2]
    others = [weight for weight in network.parameters() if weight.ndim <= 2]
    return [Muon(kernels, 4e-3, 0.05), AdamW(others, 8e-3, (0.9, 0.99), weight_decay=0)]


OPTIMISERS: dict[str, Callable[[nn.Module], list[Optimizer]]] = {
    "muon": _muon,
    "adamw": lambda network: [AdamW(network.parameters(), 4e-3)],
    "sgd": lambda network: [SGD(network.parameters(), 0.01, 0.99, 0, 3e-5, nesterov=True)],
}


def polynomial_rate(progress: float, step: int) -> float:
    """nnU-Net's decay as a share of the initial rate, after a short warm-up."""
    return min(1.0, (step + 1) / 20) * max(0.0, 1 - progress) ** 0.9
