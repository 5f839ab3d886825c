"""bfloat16, on any CPU: products are worked out in float32 and then rounded, as the hardware does."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import proxyseg
from proxyseg.lib.api.filling import Filling
from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.api.methods import AUTOMATIC, FILLED
from proxyseg.lib.api.models import Models
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.engine import device, loop, models
from proxyseg.lib.imaging.drawing import on_slices
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.learning.annotator import drawn_slices
from support import deepest, dice

PRODUCTS = ("conv", "mkldnn_conv", "mm", "addmm", "bmm", "linear", "matmul")


class Rounding(TorchDispatchMode):
    products = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        dtypes = {each.dtype for each in tree_leaves(args) if isinstance(each, torch.Tensor)}
        if torch.bfloat16 not in dtypes or not operation.__name__.startswith(PRODUCTS):
            return operation(*args, **kwargs or {})
        assert dtypes == {torch.bfloat16}, f"{operation} mixes precisions"
        self.products += 1
        exact = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, exact)


def ask(opened, method, truth, memory):
    if method in AUTOMATIC:
        return opened.segment(method)["liver"]
    if method in FILLED:
        sparse = on_slices(truth.regions["liver"], drawn_slices(truth.regions["liver"]))
        return Filling(opened, method, memory=memory)(Labels(truth.grid, {"organ": sparse}))["organ"]
    return opened.click([deepest(truth["spleen"])], organ="mass")["mass"]


@pytest.mark.parametrize("method", ["auto", "locate_and_grow", "decnet", "click", "interpolate", "mai"])
def test_bfloat16_agrees_with_float32(method, scan, truth, monkeypatch, tmp_path):
    monkeypatch.setattr(models, "has_bfloat16", lambda _: False)
    exact = ask(OpenScan(scan, Models()), method, truth, tmp_path)
    monkeypatch.setattr(models, "has_bfloat16", lambda _: True)
    with Rounding() as rounding:
        rounded = ask(OpenScan(scan, Models()), method, truth, tmp_path)
    assert rounding.products and exact.any() and dice(exact, rounded) > 0.98


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_takes_a_step_in_bfloat16(kind, dataset, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "has_bfloat16", lambda _: True)
    with Rounding() as rounding:
        model = proxyseg.train(kind, dataset, tmp_path, minutes=1e-6, hold_out=["phantom2", "phantom3"])
    weights = models.load_model(model, KINDS[kind].plan).network.parameters()
    assert rounding.products and all(each.isfinite().all() for each in weights)


def test_float32_can_be_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.delenv("PROXYSEG_FLOAT32", raising=False)
    assert device.has_bfloat16(torch.device("cpu"))
    monkeypatch.setenv("PROXYSEG_FLOAT32", "1")
    assert not device.has_bfloat16(torch.device("cpu"))
