"""Runs stored in each format version. A real network's state takes megabytes, so the network here is minimal."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from helpers.frames import write_labelled_scene
from rgbd_saliency.models.network import Logits
from rgbd_saliency.models.presets import PRESETS
from rgbd_saliency.training.datasets import find_labelled_pairs
from rgbd_saliency.training.loop import TrainingRun
from rgbd_saliency.training.processes import Process
from rgbd_saliency.training.recipes import Recipe
from rgbd_saliency.training.run_files import RunFiles
from rgbd_saliency.training.trainer import Trainer


class MinimalNetwork(nn.Module):
    config = replace(PRESETS["hct-lite"], size=32)

    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Conv2d(3, 2, 3, padding=1), nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 1, 1))
        self.pretrained_encoders = [self.encoder]

    def forward(self, rgb, nearness):
        return Logits([self.head(torch.cat([self.encoder(rgb), nearness], 1))], None)


def create_run(directory, version):
    """The fixtures are this run, stopped after its first epoch. In version 2, it follows a complete stage."""
    pairs = find_labelled_pairs(write_labelled_scene(directory / "set", 4))
    recipe = Recipe(epochs=2, batch_size=1, learning_rate=0.01)
    trainer = Trainer(MinimalNetwork(), recipe, Process(torch.device("cpu")), teacher=None, compiled=False)
    return TrainingRun(trainer, pairs[:3], {"held-out": pairs[3:]}, RunFiles(directory / f"run-{version}.safetensors"))


@pytest.mark.parametrize(("version", "stages"), [(1, [1, 1]), (2, [1, 1, 2, 2])])
@pytest.mark.integration
def test_stored_run_resumes_with_its_state_and_history(version, stages, root, tmp_path):
    stored, name = root / "tests/fixtures", f"run-{version}"
    shutil.copy(stored / f"{name}.resume", tmp_path)
    run = create_run(tmp_path, version)
    assert run.files.read_stage_index() == stages[-1] - 1
    run.resume()
    torch.testing.assert_close(run.trainer.get_state(), load_file(stored / f"{name}.resume"), atol=0, rtol=0)
    assert [record and record.epoch for record in run] == [None, None, 2]
    before, after = (json.loads((directory / f"{name}.history.json").read_bytes()) for directory in (stored, tmp_path))
    assert [epoch["stage"] for epoch in after["epochs"]] == stages
    assert after["epochs"][:-1] == [{"stage": 1} | epoch for epoch in before["epochs"]]
    assert after["settings"].items() >= before["settings"].items()
    assert after["earlier_stages"] == before.get("earlier_stages", [])
