"""`train` with rendered scenes."""

from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from helpers.training_sets import write_scene_training_sets
from rgbd_saliency.models.checkpoint import load_checkpoint
from rgbd_saliency.training import loop
from rgbd_saliency.training.trainer import Trainer

TRAIN = "train", "--model=hct-nano", "--no-pretrained", "--recipe=scenes", "--set=size=64", "--batch-size=4"


@pytest.fixture
def train(command, tmp_path, monkeypatch):
    write_scene_training_sets(tmp_path)
    monkeypatch.setattr(loop, "draw_training_curves", lambda *_: None)
    return lambda *options: command(*TRAIN, "--data=labelled", *options)


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.no_gpu), pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.integration
def test_train_with_scenes_learns_boundaries(device, train):
    status, output = train("--people=people", "--rooms=rooms", "--teacher=hct-lite", "--repeat=people=3", "--epochs=3")
    assert status == 0, output
    assert f"Training on 9 pairs, from step 0 of 7, on 1 x {device}" in output
    network = load_checkpoint(Path("runs/model.safetensors"))
    assert (network.boundary_head.predict.bias != -2).all()


@pytest.mark.integration
def test_boundaries_recipe_changes_only_boundary_head(train, command):
    assert train("--set=steps=1", "--output=start.safetensors")[0] == 0
    options = "--from=start.safetensors", "--recipe=scenes-boundaries", "--batch-size=2", "--data=labelled"
    assert command("train", *options)[0] == 0
    before, after = load_file("start.safetensors"), load_file("runs/model.safetensors")
    assert {name.split(".")[0] for name in before if not before[name].equal(after[name])} == {"boundary_head"}


@pytest.mark.no_gpu
@pytest.mark.integration
def test_train_with_scenes_resumes_exactly(train, monkeypatch):
    assert train("--set=steps=3", "--output=uninterrupted.safetensors")[0] == 0
    run_step = Trainer.run_step

    def interrupt_last_step(trainer, batch, step_index, *arguments):
        if step_index == 2:
            raise KeyboardInterrupt
        return run_step(trainer, batch, step_index, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "run_step", interrupt_last_step)
        assert train("--set=steps=3")[0] == 130
    assert "from step 2 of 3" in train("--set=steps=3", "--resume")[1]
    assert_close(load_file("runs/model.resume"), load_file("uninterrupted.resume"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rooms=rooms"], "--teacher labels the images of --rooms"),
        (["--teacher=hct-lite"], "--teacher would be unused"),
        (["--people=people", "--recipe=lite"], "Pass --recipe scenes"),
        (["--set=has_boundaries=true", "--recipe=lite"], "has_boundaries needs rendered scenes"),
        (["--data=people", "--recipe=lite"], "no depth images"),
        (["--repeat=other=2"], "DIR=COUNT"),
        (["--repeat=labelled=0"], "DIR=COUNT"),
        (["--set=rgb_encoder=resnet18"], "rgb_encoder must be mobilenetv4-small"),
    ],
)
@pytest.mark.integration
def test_train_rejects_inconsistent_options(options, message, train):
    status, output = train(*options)
    assert status != 0
    assert message in output
