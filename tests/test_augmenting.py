"""Training views must keep their labels true."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from proxyseg.lib.engine import findings
from proxyseg.lib.engine.augment import draw_patch
from proxyseg.lib.engine.shapes import blur
from proxyseg.lib.methods.prepare import Lesson, Taught, prepare_case

SHAPE, SPACING = (32, 64, 64), np.array((6.0, 3.0, 3.0))


@pytest.fixture(scope="module")
def case(scan, truth):
    organs = {name: Taught(region) for name, region in truth.upright().present.items()}
    return prepare_case(Lesson("phantom", scan, organs), tuple(organs), findings.WINDOW, (3, 3, 3))


def view(case, seed, **options):
    return draw_patch(case, np.random.default_rng(seed), np.array(case.centre), SHAPE, SPACING, **options)


@pytest.mark.parametrize("seed", range(5))
def test_another_build_moves_image_and_labels_together_and_hardly_folds(case, seed):
    liver = list(case.organs).index("liver") + 1
    outlined = replace(
        case, image=(case.labels == liver).astype(np.float16), enhancement=case.enhancement * 0
    )
    plain, reshaped = view(outlined, seed), view(outlined, seed, reshape=True)
    assert ((reshaped.image > 0.5) == (reshaped.labels == liver)).float().mean() > 0.995
    assert ((plain.labels == liver) != (reshaped.labels == liver)).sum() > 100
    knots = view(case, seed, reshape=True).knots
    assert (np.linalg.det(np.stack(np.gradient(knots, axis=(0, 1, 2)), -1)) > 0).mean() > 0.99


def test_level_slices_stay_level_in_another_build(case):
    assert np.ptp(view(case, 0, level=True, reshape=True).knots[..., 0], axis=(1, 2)).max() == 0


def test_findings_change_the_look_but_not_the_labels_nor_a_pancreas(case):
    plain, changed = view(case, 0), 0
    pancreas = blur(plain.labels == list(case.organs).index("pancreas") + 1, 0) > 0.99
    for seed in range(20):
        patch = replace(plain, image=plain.image.clone(), labels=plain.labels.clone())
        findings.add_findings(patch, case.organs, np.random.default_rng(seed))
        changed += not torch.equal(patch.image, plain.image)
        assert torch.equal(patch.labels, plain.labels) and patch.image.isfinite().all()
        assert (patch.image - plain.image)[pancreas].abs().median() < 0.05
    assert changed > 10


@pytest.mark.parametrize(("own", "invents"), [((), True), (("bowel",), False), (("tumour",), False)])
def test_a_site_that_labels_bowel_or_tumours_is_shown_no_unlabelled_ones(case, own, invents, monkeypatch):
    painted = []
    for painter in ("_add_bowel", "_add_lesion"):
        monkeypatch.setattr(findings, painter, lambda *_: painted.append(True))
    for seed in range(8):
        findings.add_findings(view(case, seed), ("liver", *own), np.random.default_rng(seed))
    assert bool(painted) == invents
