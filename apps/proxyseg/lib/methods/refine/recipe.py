"""How the refiner is trained: on clicks at made-up mistakes and at its own, and on drawn slices."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine.augment import Patch
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.losses import IGNORE, supervised_loss
from proxyseg.lib.engine.shapes import soften
from proxyseg.lib.engine.structures import Structures
from proxyseg.lib.engine.unet import unfold
from proxyseg.lib.methods.mai.linear import choose_drawn
from proxyseg.lib.methods.refine import mistakes
from proxyseg.lib.methods.refine.network import IMAGE_GAIN, RefinerPlan, click_input, conceding, drawing_input

Example = tuple[Tensor, Tensor]
# A run of slices past the outermost drawn one is learned only this far.
BEYOND_SLICES = 8


class RefinerRecipe:
    def __init__(self, plan: RefinerPlan, cases: Sequence[Case]) -> None:
        self.plan = plan
        self.network = plan.build()
        self.structures = Structures(cases, plan.patch)
        self._own_mistakes: list[Example] = []

    def batch(self, rng: Generator) -> tuple[Tensor, ...]:
        """A first click, a correction in the same view, and then drawings."""
        clicked: list[Example] = []
        drawn: list[Example] = []
        while not clicked:
            clicked = self._clicked(rng)
        while len(clicked) + len(drawn) < self.plan.batch:
            drawn += self._drawn(rng)
        inputs, targets = zip(*(clicked + drawn)[: self.plan.batch], strict=True)
        return torch.stack(inputs), torch.stack([each.byte() for each in targets])

    def loss(self, *batch: Tensor) -> Tensor:
        inputs, targets = batch
        for extra, target in self._own_mistakes:
            inputs, targets = (torch.cat([a, b[None].to(a)]) for a, b in ((inputs, extra), (targets, target)))
        levels = self.network(inputs)
        self._own_mistakes = self._corrected(inputs[0], levels[0][0], targets[0])
        # Scoring each view alone gives a small lesion the weight of a liver.
        views = zip(*(level.split(1) for level in levels), strict=True)
        losses = [
            supervised_loss(self.network, list(view), target[None], every=2)
            for view, target in zip(views, targets, strict=True)
        ]
        return torch.stack(losses).mean()

    def _clicked(self, rng: Generator) -> list[Example]:
        patch, truth, kind = self.structures.around_click(rng, _between(self.plan.pixel_mm, rng))
        if not truth.any():
            return []
        first, second = _shaded(patch, rng), _shaded(patch, rng)
        again = kind != "organ" and rng.random() < 0.3
        prompts = mistakes.from_nothing(truth, rng) if again else mistakes.from_mistake(second, truth, rng)
        return _example(first, *mistakes.from_nothing(truth, rng)) + _example(second, *prompts)

    @torch.no_grad()
    def _corrected(self, inputs: Tensor, features: Tensor, truth: Tensor) -> list[Example]:
        """The click that answers what the network has just got wrong, for the next step."""
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        background, foreground = self.network.logits(features).cpu()
        prior, truth = foreground > background, truth.cpu() == 1
        clicks = mistakes.correcting_click(prior != truth, rng)
        image = unfold(inputs)[0].cpu() / IMAGE_GAIN
        return _example(image, prior, truth, clicks and clicks + mistakes.earlier_clicks(prior, truth, rng))

    def _drawn(self, rng: Generator) -> list[Example]:
        patch, truth = self.structures.in_slices(rng, _between(self.plan.drawing_pixel_mm, rng))
        if not truth.any():
            return []
        drawn, reach = choose_drawn(truth, rng), BEYOND_SLICES * (rng.random() < 0.25)
        if rng.random() < 0.04:
            drawn, reach = rng.choice(drawn, 1), BEYOND_SLICES
        target = truth.byte()
        target[: max(0, drawn[0] - reach)] = target[drawn[-1] + reach + 1 :] = IGNORE
        return [(drawing_input(_shaded(patch, rng), truth[drawn], drawn), target)]


def _example(image: Tensor, prior: Tensor, target: Tensor, clicks: list[np.ndarray]) -> list[Example]:
    """The first of the clicks is the new one."""
    if clicks:
        prior = conceding(prior, clicks[0], bool(target[tuple(clicks[0])]))
    inside, outside = ([c for c in clicks if target[tuple(c)] == side] for side in (True, False))
    return [(click_input(image, soften(prior), inside, outside), target)] if clicks else []


def _shaded(patch: Patch, rng: Generator) -> Tensor:
    return patch.image.pow(np.exp(rng.normal(0, 0.2)))


def _between(limits: tuple[float, float], rng: Generator) -> float:
    return np.exp(rng.uniform(*np.log(limits)))
