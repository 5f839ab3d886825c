"""FCN-DecNet and the weighted atlas."""

import shutil

import numpy as np
import pytest
import requests
import torch
from monailabel.client import MONAILabelClient

import proxyseg
from harness import Server
from proxyseg.lib.api.atlases import folder_atlases
from proxyseg.lib.methods.atlas import predict
from proxyseg.lib.methods.atlas.network import DecNetPlan, unpool
from support import cli, dice, itk_array, labels_of, submit


def test_unpooling_against_a_worked_example():
    fine = torch.tensor([[1.0, 0, 0, 8], [0, 0, 1, 2], [0, 2, 3, 4], [1, 0, 1, 9]])
    coarse = torch.tensor([[1.0, 8], [2, 9]])
    # The map's mean is 2, which 8 and 9 exceed, and 1 and 2 do not.
    expected = [[1, 0, 2, 8], [0, 0, 2, 2], [0, 2, 2, 2], [0, 0, 2, 9]]
    assert unpool(coarse[None, None], fine[None, None])[0, 0].tolist() == expected


@pytest.mark.parametrize("unpooling", [True, False])
def test_both_networks_answer_for_every_pixel(unpooling):
    network = DecNetPlan(("liver",), "CT", unpooling=unpooling).build()
    assert network(torch.rand(2, 3, 64, 96)).shape == (2, 2, 64, 96)


def test_decnet_alone_says_so_and_atlases_refine_it(image_file, dataset, truth, capsys, tmp_path):
    arguments = ["segment", image_file, "-o", path := tmp_path / "found.nrrd", "--method"]
    assert "the network alone" in cli(capsys, *arguments, "decnet")[1]
    alone = dice(proxyseg.read_labels(path)["liver"], truth["liver"])
    # The scan is one of the three, and must not be its own atlas.
    assert "2 atlases" in cli(capsys, *arguments, "decnet", "--atlases", dataset)[1]
    assert 0.8 < alone < dice(proxyseg.read_labels(path)["liver"], truth["liver"])
    status, _, error = cli(capsys, *arguments, "atlas")
    assert status == 2 and "There is no atlas for this CT scan" in error


def test_a_failed_registration_costs_only_its_own_vote(scan, dataset, truth, monkeypatch):
    atlases, register = folder_atlases(dataset, scan), predict.register

    def failing(picture, match):
        if match.atlas is atlases[0]:
            raise RuntimeError("ITK gave up")
        return register(picture, match)

    monkeypatch.setattr(predict, "register", failing)
    chances = predict.atlas_chances(scan, atlases)
    liver = chances.regions(scan.lattice)["liver"].dense(scan.grid.shape)
    assert (
        chances.atlases == 1
        and dice(liver, truth["liver"]) > 0.9
        and np.allclose(chances.maps.sum(0), 1, atol=1e-3)
    )


def test_submitted_cases_are_atlases_at_once_for_any_organ(dataset, truth, tmp_path):
    studies = shutil.copytree(dataset / "imagesTr", tmp_path / "studies")
    with Server(studies) as server:
        assert "Submit labels" in requests.post(f"{server.url}/infer/atlas?image=phantom1_0000").text
        # Each labels an organ that the other lacks, which must not count against it.
        for number, organ, name in ((2, "liver", "liver"), (3, "spleen", "milt")):
            own = proxyseg.read_labels(dataset / f"labelsTr/phantom{number}.nii.gz")
            proxyseg.write_labels(
                labels_of(own.grid, **{name: own[organ]}), path := tmp_path / "label.seg.nrrd"
            )
            submit(server, f"phantom{number}_0000", path).raise_for_status()
        path, params = MONAILabelClient(server.url, str(tmp_path)).infer("atlas", "phantom1_0000", {})
    found = {name: itk_array(path) == params["label_names"][name] for name in ("liver", "milt")}
    assert dice(found["liver"], truth["liver"]) > 0.9 and dice(found["milt"], truth["spleen"]) > 0.8
    offline = proxyseg.segment(studies / "phantom1_0000.nii.gz", method="atlas", workspace=studies)
    assert dice(offline["milt"], found["milt"]) > 0.97
