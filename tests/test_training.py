import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import proxyseg
from harness import BIN, free_port
from proxyseg import InputError
from proxyseg.lib.api.models import SHIPPED
from proxyseg.lib.engine import loop, winograd
from proxyseg.lib.engine.losses import IGNORE, dice_cross_entropy
from proxyseg.lib.engine.models import read_plan
from proxyseg.lib.engine.optimisers import OPTIMISERS
from proxyseg.lib.engine.unet import Architecture, UNet, fold
from proxyseg.lib.methods.auto.plan import BUDGETS, Budget, Fingerprint, Plan, make_plan
from support import cli, dice, labels_of, save

BTCV = Fingerprint("CT", (3.0, 0.777, 0.777), (447, 274, 373), (-125.0, 273.0))


class Line:
    """Learn y = 2x."""

    def __init__(self):
        self.network = torch.nn.Sequential(torch.nn.Conv3d(1, 1, 1))

    def batch(self, rng):
        return (torch.from_numpy(rng.normal(size=(8, 1, 1, 1, 1))).float(),)

    def loss(self, x):
        return (self.network(x).float() - 2 * x).square().mean()


@pytest.fixture
def counted_clock(monkeypatch):
    """Each step takes one second, so that a test does not depend on this machine's speed."""
    ticks = iter(range(10**6))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))}))


def test_the_shipped_plan_follows_from_its_fingerprint():
    shipped = read_plan(SHIPPED / "segmenter", Plan)
    assert make_plan(BTCV, shipped.organs, BUDGETS["cpu"]) == shipped


def test_plans_suit_the_budget_and_the_slices():
    cpu, gpu = (make_plan(BTCV, ("liver",), BUDGETS[name]) for name in ("cpu", "gpu"))
    assert gpu.spacing[1] < cpu.spacing[1] and len(gpu.architecture.widths) > len(cpu.architecture.widths)
    thick = make_plan(
        replace(BTCV, spacing=(7.7, 1.25, 1.25), body_mm=(240, 230, 320)), ("liver",), BUDGETS["cpu"]
    )
    assert thick.spacing[0] == 7.7 and thick.architecture.strides[0] == (1, 2, 2)
    assert all(not (np.array(plan.patch) % plan.architecture.multiple).any() for plan in (cpu, gpu, thick))


def test_the_head_unfolds_pixels_where_they_were_folded_from():
    network = UNet(Architecture(4, 1, (4, 4), ((2, 2, 2),)))
    network.head.weight.data, network.head.bias.data = torch.eye(4), torch.zeros(4)
    image = torch.rand(1, 1, 2, 4, 6)
    assert torch.equal(network.logits(fold(image)[0].movedim(0, -1)), image[0])


def test_the_loss_leaves_ignored_voxels_out():
    logits, labels = torch.randn(3, 50), torch.randint(3, (50,))
    partly = dice_cross_entropy(logits, torch.where(torch.arange(50) < 30, labels, IGNORE))
    assert partly.item() == pytest.approx(dice_cross_entropy(logits[:, :30], labels[:30]).item(), rel=1e-5)
    assert dice_cross_entropy(torch.eye(3)[:, labels] * 30, labels) < 1e-3


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_each_optimiser_learns_and_resumes(optimiser, counted_clock, tmp_path):
    torch.manual_seed(0)
    first = Line()
    start = abs(first.network[0].weight.item() - 2)
    assert loop.train(first, tmp_path, 4, optimiser).steps == 240
    assert abs(first.network[0].weight.item() - 2) < start - 0.05
    assert loop.train(again := Line(), tmp_path, 4, optimiser).steps == 240
    assert again.network[0].weight.item() == first.network[0].weight.item()
    assert loop.train(Line(), tmp_path, 5, optimiser).steps == 300
    assert len(EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")) == 300


def test_the_rate_goes_on_decaying_after_a_resume(counted_clock, monkeypatch, tmp_path):
    rates, step = [], loop._step

    def recording(recipe, batch, optimisers):
        rates.append(optimisers[0].param_groups[0]["lr"])
        return step(recipe, batch, optimisers)

    loop.train(Line(), tmp_path, 1, "adamw")
    monkeypatch.setattr(loop, "_step", recording)
    loop.train(Line(), tmp_path, 2, "adamw")
    assert rates == pytest.approx([4e-3 * (1 - second / 120) ** 0.9 for second in range(60, 120)])


def test_a_toy_segmenter_learns_and_serves(dataset, counted_clock, monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(BUDGETS, "cpu", Budget(40_000, 24**3, 2, (16, 16, 32)))
    arguments = ["train", "segmenter", dataset, "-o", tmp_path, "--hold-out", "phantom3"]
    assert cli(capsys, *arguments, "--minutes", 4)[0] == 0
    scan = proxyseg.read_scan(dataset / "imagesTr" / "phantom3_0000.nii.gz")
    truth = proxyseg.read_labels(dataset / "labelsTr" / "phantom3.nii.gz")
    assert dice(proxyseg.segment(scan, models=tmp_path)["liver"], truth["liver"]) > 0.8
    assert "2 scans: phantom1, phantom2" in (tmp_path / "segmenter" / "README.md").read_text()
    with safe_open(tmp_path / "segmenter" / "weights.safetensors", "pt") as weights:
        assert weights.get_tensor("head.weight").dtype == torch.float16
    status, _, error = cli(capsys, *arguments[:5])
    assert status == 2 and "other data or settings" in error


def torchrun(*arguments):
    where = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([BIN / "torchrun", "--nproc-per-node=2", *where, *arguments], check=True, env=environment)


def test_the_refiner_trains_under_torchrun(dataset, scan, tmp_path):
    torchrun("-m", "proxyseg", "train", "refiner", dataset, "-o", tmp_path, "--minutes", "0.05")
    own, shipped = (proxyseg.click(scan, [[1, 1, 1]], models=folder) for folder in (tmp_path, None))
    assert own.made_by != shipped.made_by


def test_a_toy_mai_learns_and_serves(dataset, scan, truth, counted_clock, tmp_path):
    folder = proxyseg.train("mai", dataset, tmp_path, minutes=1.5)
    losses = [
        each.value for each in EventAccumulator(str(folder / "run/tensorboard")).Reload().Scalars("loss")
    ]
    assert np.mean(losses[-20:]) < 0.9 * np.mean(losses[:10])
    drawn = labels_of(scan.grid, liver=truth["liver"] & (np.arange(60) % 4 == 0)[:, None, None])
    own, shipped = (proxyseg.interpolate(scan, drawn, method="mai", models=each) for each in (tmp_path, None))
    assert own.made_by != shipped.made_by and dice(own["liver"], truth["liver"]) > 0.7


def test_two_ranks_see_other_data_and_end_with_the_same_weights(tmp_path):
    torchrun(__file__, tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first["weight"] == second["weight"] and first["steps"] == second["steps"] > 1
    assert first["loss"] != second["loss"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_training_uses_cuda(tmp_path):
    loop.train(recipe := Line(), tmp_path, 0.05, "muon")
    assert recipe.network[0].weight.is_cuda


def test_every_fault_of_a_data_set_is_reported_at_once(dataset, truth, tmp_path):
    broken = shutil.copytree(dataset, tmp_path / "set")
    (broken / "imagesTr" / "phantom1_0000.nii.gz").write_text("junk")
    (broken / "imagesTr" / "._phantom2_0000.nii.gz").write_text("litter")
    save(broken / "labelsTr" / "phantom2.nii.gz", truth.flatten() * 5, truth.grid)
    with pytest.raises(
        InputError, match=r"(?s)phantom1_0000.nii.gz: .*corrupt.*phantom2.nii.gz: .*values 10, 15"
    ):
        proxyseg.train("segmenter", broken, tmp_path / "out")
    (broken / "labelsTr" / "phantom3.nii.gz").unlink()
    with pytest.raises(InputError, match=r"phantom3_0000\.nii\.gz: it has no labels"):
        proxyseg.train("segmenter", broken, tmp_path / "out")
    (broken / "dataset.json").unlink()
    with pytest.raises(InputError, match="guessed names are never trained on"):
        proxyseg.train("segmenter", broken, tmp_path / "out")


def test_a_misspelt_hold_out_does_not_leak_into_training(dataset, tmp_path):
    with pytest.raises(InputError, match="no case phantom9"):
        proxyseg.train("refiner", dataset, tmp_path, hold_out=["phantom9"])


if __name__ == "__main__":
    recipe, folder = Line(), Path(sys.argv[1])
    progress = loop.train(recipe, folder, 0.02, "muon")
    result = vars(progress) | {"weight": recipe.network[0].weight.item()}
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(result))


@pytest.mark.parametrize("depth", [1, 5, 6, 7, 19])
def test_winograd_convolution_and_its_gradients_are_the_plain_ones(depth):
    generator = torch.Generator().manual_seed(depth)
    features, weight, bias, towards = (
        torch.randn(shape, generator=generator, requires_grad=True)
        for shape in ((2, 3, depth, 5, 4), (7, 3, 3, 3, 3), (7,), (2, 7, depth, 5, 4))
    )
    inputs = features, weight, bias
    ours, plain = (
        (result, *torch.autograd.grad(result, inputs, towards))
        for result in (winograd.convolve(*inputs), torch.conv3d(*inputs, padding=1))
    )
    torch.testing.assert_close(ours, plain, atol=2e-3, rtol=0)
