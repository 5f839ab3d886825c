"""How the segmenter is trained."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from proxyseg.lib.engine.augment import (
    Patch,
    cut_field_of_view,
    draw_head,
    draw_patch,
    vary_appearance,
)
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.findings import WINDOW, add_findings
from proxyseg.lib.engine.losses import UNSURE, drift, supervised_loss
from proxyseg.lib.engine.models import load_model
from proxyseg.lib.engine.unet import UNet, apply_head, fold
from proxyseg.lib.methods.auto.network import network_input
from proxyseg.lib.methods.auto.plan import Plan

SCORED_EVERY = 5
HOLD = 2.5


class SegmenterRecipe:
    def __init__(self, plan: Plan, cases: Sequence[Case]) -> None:
        self.plan, self.cases = plan, cases
        self.spacing = np.array(plan.spacing)
        self.network = plan.build()
        self.teacher: UNet | None = None

    def remember(self, parent: Path) -> None:
        """Hold the organs that nobody drew to that model's probabilities, view by view.

        Its masks alone are too weak a hold: a faint gallbladder is lost within minutes.
        """
        if any(notes.remembered for case in self.cases for notes in case.notes.values()):
            self.teacher = load_model(parent, Plan).network

    def batch(self, rng: Generator) -> tuple[Tensor, ...]:
        # Only the last patch may lack organs, so that each step learns something about them.
        cases = [self.cases[at] for at in rng.integers(len(self.cases), size=self.plan.batch)]
        patches = [self._patch(case, rng, 0.4 * (at == len(cases))) for at, case in enumerate(cases, 1)]
        inputs = [
            network_input(patch.image, patch.origin + rng.normal(0, 10, 3), self.spacing) for patch in patches
        ]
        labels, meanings = (
            torch.stack([patch.labels for patch in patches]),
            [c.meanings.clone() for c in cases],
        )
        held = torch.zeros(len(cases), 256, dtype=torch.bool)
        for case, own, table, values in zip(cases, labels, meanings, held, strict=True):
            for value in (at for at, notes in case.notes.items() if notes.remembered and self.teacher):
                # To the labels, such an organ is unknown.
                own[own == value], table[(0, UNSURE), value + 1], values[value] = 0, 1, True
        return torch.stack(inputs), labels, torch.cat(meanings), held

    def loss(self, *batch: Tensor) -> Tensor:
        inputs, labels, meanings, held = batch
        levels = self.network(inputs)
        loss = supervised_loss(self.network, levels, labels, SCORED_EVERY, meanings)
        for view, features, truth, values in zip(inputs, levels[0], labels, held, strict=True):
            if self.teacher and values.any():
                loss = loss + HOLD * self._drift(self.teacher, view, features, truth, values.nonzero()[:, 0])
        return loss

    def _drift(self, teacher: UNet, view: Tensor, features: Tensor, labels: Tensor, held: Tensor) -> Tensor:
        now, before = (
            apply_head(net.head, each.flatten(0, 2)[::SCORED_EVERY]).view(net.architecture.classes, -1)
            for net, each in ((self.network, features), (teacher, teacher.features(view)))
        )
        # A new structure may take from a known organ, as a tumour does from its liver.
        values = fold(labels[None, None])[0].flatten(1)[:, ::SCORED_EVERY].flatten()
        known = (values < len(before)) | (values == UNSURE)
        return drift(now[:, known], before[:, known], held)

    def _patch(self, case: Case, rng: Generator, chance_anywhere: float) -> Patch:
        half = self.spacing * self.plan.patch / 2
        anywhere = rng.random() < chance_anywhere or not case.organ_points
        if anywhere:
            centre = rng.uniform(0, case.extent)
        else:
            centre = case.pick_point(rng, case.pick_organ(rng)) + rng.uniform(-0.5, 0.5, 3) * half
        inset = np.minimum(half * (0.7, 0.85, 0.85), case.extent / 2)
        centre = np.clip(centre, inset, case.extent - inset)

        if anywhere and self.plan.modality == "CT" and rng.random() < 0.1:
            patch = draw_head(rng, self.plan.patch, self.spacing, self.plan.window)
        else:
            patch = draw_patch(case, rng, centre, self.plan.patch, self.spacing, reshape=rng.random() < 0.75)
            if np.allclose(self.plan.window, WINDOW, atol=75):
                add_findings(patch, self.plan.organs, rng)
        vary_appearance(patch, rng)
        if rng.random() < 0.12:
            cut_field_of_view(patch, rng)
        return patch
