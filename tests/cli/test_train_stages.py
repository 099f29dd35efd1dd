"""`train` with a shipped model's recipe, which has several stages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from helpers.training_sets import write_shipped_sets
from rgbd_saliency.engines.model_source import find_model_file
from rgbd_saliency.models.checkpoint import read_config
from rgbd_saliency.training import loop
from rgbd_saliency.training.shipped_recipes import ROOM_SET, SHIPPED_RECIPES, ShippedRecipe, StageSpec
from rgbd_saliency.training.teacher import Teacher
from rgbd_saliency.training.trainer import Trainer

pytestmark = pytest.mark.integration

MODEL = Path("runs/model.safetensors")
SHORT = "--data-root=.", "--set=steps=2", "--batch-size=2"
TWO_STAGES = "train", "--recipe=two-stages", "--no-pretrained", *SHORT


@pytest.fixture(autouse=True)
def sets(tmp_path, monkeypatch):
    write_shipped_sets(tmp_path)
    monkeypatch.setattr(loop, "draw_training_curves", lambda *_: None)
    stages = [StageSpec("lite", {"DUTS-TR": 2}, size=64), StageSpec("scenes", {"DUTS-TR": 2}, size=32)]
    monkeypatch.setitem(SHIPPED_RECIPES, "two-stages", ShippedRecipe("hct-nano", None, stages))


def read_history():
    return json.loads(MODEL.with_suffix(".history.json").read_text())


@pytest.mark.no_gpu
def test_stages_equal_chain_of_single_runs(command):
    status, output = command(*TWO_STAGES)
    assert status == 0, output
    assert "Training stage 2/2 on 2 pairs, from step 0 of 2" in output
    history = read_history()
    assert [(epoch["stage"], epoch["epoch"]) for epoch in history["epochs"]] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert [settings["size"] for settings in (*history["earlier_stages"], history["settings"])] == [64, 32]
    single = "train", "--model=hct-nano", "--data=DUTS-TR", "--data=DUTS-TR", *SHORT[1:]
    assert command(*single, "--no-pretrained", "--set=size=64", "--output=1.safetensors")[0] == 0
    second = "--from=1.safetensors", "--recipe=scenes", "--set=size=32", "--seed=1", "--output=2.safetensors"
    assert command(*single, *second)[0] == 0
    assert_close(load_file(MODEL), load_file("2.safetensors"), atol=0, rtol=0)
    assert "written in stage 2, but this run has 1" in command(*single, "--resume")[1]


@pytest.mark.no_gpu
@pytest.mark.long
def test_stages_resume_bitwise_and_label_rooms_once(command, monkeypatch):
    """Each attempt completes one step, so the run resumes within each stage and between the stages."""
    stages = [StageSpec("scenes", {"DUTS-TR": 1, ROOM_SET: 1}, size=size) for size in (32, 64)]
    monkeypatch.setitem(SHIPPED_RECIPES, "two-stages", ShippedRecipe("hct-nano", "hct-lite", stages))
    assert command(*TWO_STAGES, "--output=uninterrupted.safetensors")[0] == 0
    run_step, write_label, calls, labels = Trainer.run_step, Teacher.write_label, [], []

    def interrupt_alternate_steps(*arguments):
        calls.append(1)
        if len(calls) % 2 == 0:
            raise KeyboardInterrupt
        return run_step(*arguments)

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Trainer, "run_step", interrupt_alternate_steps)
    monkeypatch.setattr(Teacher, "write_label", lambda *arguments: labels.append(write_label(*arguments)))
    assert [command(*TWO_STAGES, "--resume")[0] for _ in range(5)] == [130, 130, 130, 0, 0]
    assert_close(load_file("runs/model.resume"), load_file("uninterrupted.resume"), atol=0, rtol=0)
    assert (len(calls), len(labels)) == (7, 3)
    assert [epoch["stage"] for epoch in read_history()["epochs"]] == [1, 2]


@pytest.mark.long
@pytest.mark.parametrize("name", SHIPPED_RECIPES)
def test_shipped_recipe_trains_its_model(name, command, request):
    if name in ("hct-lite", "hct-dino"):
        request.getfixturevalue("dinov2")
    size = 56 if name == "hct-dino" else 64
    status, output = command("train", f"--recipe={name}", *SHORT, f"--set=size={size}")
    assert status == 0, output
    assert read_history()["epochs"][-1]["stage"] == len(SHIPPED_RECIPES[name].stages)
    assert read_config(MODEL).has_boundaries == read_config(find_model_file(name)).has_boundaries


@pytest.mark.long
def test_shipped_recipe_runs_under_torchrun(command):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    program = ["--nproc-per-node=2", "--no-python", str(Path(sys.executable).with_name("rgbd-saliency"))]
    options = ["train", "--recipe=hct-nano", "--no-pretrained", "--set=size=64", *SHORT]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run([*launch, *program, *options], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("on 2 x cpu") == len(SHIPPED_RECIPES["hct-nano"].stages)
    assert len(list(Path("runs/model.labels").iterdir())) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe=hct-nano"], "holds the sets as --data-root"),
        (["--recipe=hct-nano", "--data-root=.", "--data=labelled"], "omit --model, --data"),
        (["--recipe=hct-dino", "--data-root=rooms"], "rooms lacks DUTS-TR, NLPR-train, Cameras-train"),
        (["--recipe=lite", "--data-root=."], "Pass --data, or --data-root with --recipe hct-nano"),
        ([], "Pass --data"),
    ],
)
def test_train_rejects_inconsistent_data_options(options, message, command):
    status, output = command("train", *options)
    assert status == 1
    assert message in output
