"""Dice plus cross-entropy, with deep supervision."""

import torch
from torch import Tensor

from proxyseg.lib.engine.unet import FOLD, UNet, apply_head, fold

IGNORE = 255
# Background, unless it is an organ that is drawn on other slices only.
UNSURE = 254


def case_codes(labels: Tensor) -> Tensor:
    """(B, ...) labels as rows of their cases' `meanings`, laid end to end."""
    cases = torch.arange(len(labels), device=labels.device, dtype=torch.int32)
    return labels + 256 * cases.view(-1, *[1] * (labels.ndim - 1))


def dice_cross_entropy(logits: Tensor, codes: Tensor, meanings: Tensor | None = None) -> Tensor:
    """Loss of (classes, N) logits against N labels; Dice counts only the classes present.

    With `meanings`, an organ that nobody drew counts as background, so that neither is penalised.
    """
    classes, logits, labels = len(logits), logits.float(), codes.long() % 256
    known = (labels != IGNORE).float() if meanings is None else meanings[codes, 0]
    index = labels.where(labels < classes, 0)
    if meanings is not None and meanings[:, 2:].any():
        merged = meanings[codes, 1:].T > 0
        background = logits.masked_fill(~merged, -1e4).logsumexp(0, keepdim=True)
        logits = torch.cat([background, logits.masked_fill(merged, -1e4)[1:]])
    log_probabilities = logits.log_softmax(0)
    log_right = log_probabilities.gather(0, index[None])[0]
    cross_entropy = -(log_right * known).sum() / known.sum().clamp_min(1)

    zeros = log_right.new_zeros(classes)
    true = zeros.index_add(0, index, known)[1:]
    overlap = zeros.index_add(0, index, log_right.exp() * known)[1:]
    predicted = log_probabilities[1:].exp() @ known
    # The smoothing keeps a sliver of an organ at a patch's edge from steering the step.
    dice = (2 * overlap + 10) / (predicted + true + 10)
    trust = true / index.bincount(minlength=classes)[1:].clamp_min(1)
    return cross_entropy + ((1 - dice) * trust).sum() / trust.sum().clamp_min(1)


def supervised_loss(
    network: UNet, levels: list[Tensor], labels: Tensor, every: int, meanings: Tensor | None = None
) -> Tensor:
    """Loss against (B, Z, Y, X) labels at each level; the finest scores one voxel in `every`."""
    labels = case_codes(labels)
    chosen = slice(int(torch.randint(every, ())), None, every)
    features = levels[0].flatten(0, 3)[chosen]
    targets = fold(labels[:, None]).movedim(1, -1).flatten(0, 3)[chosen]
    logits = apply_head(network.head, features).view(network.architecture.classes, -1)
    loss = dice_cross_entropy(logits, targets.T.flatten(), meanings)

    steps = torch.tensor((1, FOLD, FOLD))
    coarser = zip(network.deep_heads, levels[1:], network.architecture.strides, strict=False)
    for depth, (head, level, stride) in enumerate(coarser, 1):
        steps = steps * torch.tensor(stride)
        z, y, x = (slice(step // 2, None, step) for step in steps.tolist())
        targets = labels[:, z, y, x]
        logits = apply_head(head, level.flatten(0, 3))
        loss = loss + dice_cross_entropy(logits, targets.flatten(), meanings) / 2**depth
    return loss


def drift(logits: Tensor, earlier: Tensor, classes: Tensor) -> Tensor:
    """How far those of the (classes, N) logits have moved from an earlier model's, each against its size."""
    now, before = (each.float().softmax(0)[classes] for each in (logits, earlier))
    return ((now - before).abs().sum(1) / ((now + before).sum(1).detach() + 30)).sum()
