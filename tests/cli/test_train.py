import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from helpers.frames import write_labelled_scene
from rgbd_saliency.engines.model_source import find_model_file
from rgbd_saliency.models.checkpoint import load_checkpoint, read_config, save_checkpoint
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.training import loop
from rgbd_saliency.training.datasets import find_labelled_pairs
from rgbd_saliency.training.loop import score_network
from rgbd_saliency.training.plots import draw_training_curves
from rgbd_saliency.training.processes import Process
from rgbd_saliency.training.recipes import RECIPES
from rgbd_saliency.training.trainer import Trainer

pytestmark = pytest.mark.integration

SMALL = ["--from=small.safetensors", "--batch-size=2", "--epochs=3"]
SMALL_ENCODERS = ["--set=rgb_encoder=test_efficientnet", "--set=depth_encoder=plain", "--set=encoder_stride=32"]
MODEL = Path("runs/model.safetensors")
CPU = Process(torch.device("cpu"))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Five pairs, and `hct-lite` on an encoder of the same kind with far fewer layers."""
    directory = tmp_path_factory.mktemp("inputs")
    write_labelled_scene(directory / "set", 5)
    torch.manual_seed(0)
    config = replace(PRESETS["hct-lite"], size=64, rgb_encoder="test_efficientnet", heads=2, lateral_widths=(4, 4, 4))
    save_checkpoint(create_network(replace(config, dcm_widths=(8, 8, 8, 8))), directory / "small.safetensors")
    return directory


@pytest.fixture
def train(command, inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(loop, "draw_training_curves", lambda *_: None)  # it takes longer than these epochs

    def train(*options, status=0):
        exit_status, output = command("train", "--data=set", *options)
        assert exit_status == status, output
        return output

    return train


def read_state(name="runs/model"):
    return load_file(f"{name}.resume")


def read_history(name="runs/model"):
    return json.loads(Path(f"{name}.history.json").read_text())["epochs"]


def test_train_fine_tunes_shipped_model_to_inverted_masks(train, tmp_path):
    for directory in (tmp_path / "set", write_labelled_scene(tmp_path / "held-out", 7)):
        for path in (directory / "GT").iterdir():
            cv2.imwrite(str(path), 255 - cv2.imread(str(path)))
    output = train("--from=hct-lite", "--set=size=64", "--epochs=24", "--learning-rate=0.01", "--validate=held-out")
    assert len(re.findall(r"Epoch \d+/24: loss [\d.]+, held-out S [\d.]+, \d+ images/s", output)) == 24
    scores = [epoch["validation"]["held-out"]["s_measure"] for epoch in read_history()]
    assert scores[0] < 0.3 < 0.6 < max(scores)
    best = load_checkpoint(Path("runs/model.best.safetensors"))
    assert score_network(best, find_labelled_pairs(Path("held-out")), CPU)["s_measure"] == pytest.approx(
        max(scores), abs=0.01
    )


def test_fine_tuning_keeps_boundaries_unless_resumed_run_lacks_them(train):
    options = "--from=hct-lite", "--set=size=64", "--set=steps=1", "--batch-size=2"
    train(*options)
    name = "boundary_head.predict.weight"
    assert_close(load_file(MODEL)[name], load_file(find_model_file("hct-lite"))[name], atol=1e-3, rtol=0)
    train(*options, "--set=has_boundaries=false", "--overwrite")
    assert "from step 1 of 1" in train(*options, "--resume")
    assert name not in load_file(MODEL)


def test_validation_score_matches_evaluate(command, inputs):
    output = command("evaluate", f"--data={inputs / 'set'}", "--json")[1]
    scores = score_network(load_checkpoint(find_model_file("hct-lite")), find_labelled_pairs(inputs / "set"), CPU)
    assert scores["s_measure"] == pytest.approx(
        json.loads(output.splitlines()[0])["sets"]["set"]["s_measure"], abs=0.03
    )


def test_curves_show_loss_and_two_validation_scores(train, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "draw_training_curves", draw_training_curves)
    train(*SMALL, "--epochs=2", f"--validate={write_labelled_scene(tmp_path / 'held-out', 1)}")
    assert cv2.imread("runs/model.curves.png").shape[1] > 1500


def test_seed_determines_run_for_any_worker_count(train):
    train(*SMALL)
    train(*SMALL, "--workers=1", "--output=same.safetensors")
    train(*SMALL, "--seed=1", "--output=other.safetensors")
    assert_close(read_state("same"), read_state(), atol=0, rtol=0)
    assert not read_state("other")["network/rgb_predict.weight"].equal(read_state()["network/rgb_predict.weight"])


@pytest.mark.parametrize(("stop_step", "precision"), [(1, None), (3, torch.float16), (7, None)])
def test_resumed_run_equals_uninterrupted_run_bitwise(stop_step, precision, train, monkeypatch):
    if precision:
        monkeypatch.setattr(Process, "low_precision", precision)  # as on a GPU without bfloat16
    options = [*SMALL, "--frozen-epochs=1"]
    train(*options, "--output=uninterrupted.safetensors")
    run_step = Trainer.run_step

    def interrupt_step(trainer, batch, step_index, *rest):
        loss = run_step(trainer, batch, step_index, *rest)
        if step_index == stop_step:
            raise KeyboardInterrupt
        return loss

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(Trainer, "run_step", interrupt_step)
        assert "--resume" in train(*options, "--resume", status=130)
    assert f"from step {stop_step} of 8" in train(*options, "--resume")
    assert_close(read_state(), read_state("uninterrupted"), atol=0, rtol=0)
    assert [epoch["loss"] for epoch in read_history()] == [epoch["loss"] for epoch in read_history("uninterrupted")]
    assert "from step 8 of 8" in train(*options, "--resume")


def test_train_preserves_earlier_run_on_every_failure(train, tmp_path):
    train(*SMALL)
    before = {path: path.read_bytes() for path in MODEL.parent.iterdir()}
    assert re.search("--resume.*--overwrite", train(*SMALL, status=1))
    assert "with seed 0, but this run has 4" in train(*SMALL, "--resume", "--seed=4", status=1)
    assert "with data 5 pairs" in train(*SMALL, "--resume", "--data=set", status=1)
    diverging_options = "--from=hct-lite", "--set=size=64", "--learning-rate=10", "--set=gradient_limit=0"
    assert "Lower --learning-rate" in train(*diverging_options, *SMALL[1:], "--overwrite", status=1)
    assert {path: path.read_bytes() for path in MODEL.parent.iterdir()} == before
    MODEL.with_suffix(".resume").unlink()
    assert "already exists" in train(*SMALL, "--resume", status=1)


def test_two_processes_split_each_batch_and_keep_equal_weights(train, tmp_path):
    """Each process records its samples and its weights, then runs the real command."""
    (tmp_path / "spy.py").write_text("""
import os, sys, torch
from rgbd_saliency.cli.main import main
from rgbd_saliency.training.data import SampleDataset
from rgbd_saliency.training.trainer import Trainer
indexes, create_sample, run_step = [], SampleDataset.create_sample, Trainer.run_step
SampleDataset.create_sample = lambda self, index: indexes.append(index) or create_sample(self, index)
def record_step(self, *arguments):
    loss = run_step(self, *arguments)
    torch.save((indexes, [parameter.detach() for parameter in self.parameters]), f"rank{os.environ['RANK']}.pt")
    return loss
Trainer.run_step = record_step
main()
""")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    options = ["train", "--data=set", *SMALL, "--batch-size=4", "--frozen-epochs=1"]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run(
        [*launch, "--nproc-per-node=2", "spy.py", *options], capture_output=True, text=True, env=environment
    )
    assert process.returncode == 0, process.stderr
    assert (process.stderr.count("Epoch 3/3"), process.stderr.count("on 2 x cpu")) == (1, 1)
    (first_indexes, first), (second_indexes, second) = (torch.load(f"rank{rank}.pt") for rank in range(2))
    assert (first_indexes, second_indexes) == (list(range(0, 16, 2)), list(range(1, 16, 2)))
    assert_close(first, second, atol=0, rtol=0)
    name = "rgb_encoder.backbone.blocks.4.0.conv_pw.weight"
    assert not load_file(MODEL)[name].equal(load_file("small.safetensors")[name])


def test_frozen_parameters_keep_encoder_file_values(train):
    encoder = load_checkpoint(Path("small.safetensors")).rgb_encoder.backbone.state_dict()
    save_file(encoder, "encoder.safetensors")
    network = "--model=tffm-lite", "--set=size=64", *SMALL_ENCODERS
    options = [*network, "--encoder-weights=encoder.safetensors", *SMALL[1:], "--overwrite"]

    def find_changed_tensors():
        trained = load_checkpoint(MODEL).rgb_encoder.backbone.state_dict()
        return {name for name, tensor in encoder.items() if not trained[name].equal(tensor)}

    train(*options, "--frozen-epochs=3")
    assert find_changed_tensors() == set()
    train(*options, "--recipe=lite-cpu")
    assert "blocks.3.0.conv_pw.weight" in find_changed_tensors()
    assert not any(re.search(r"conv_dw|blocks\.2|running_", name) for name in find_changed_tensors())


def test_several_checkpoints_initialise_run_with_their_mean(train):
    train(*SMALL, "--output=branch.safetensors")
    train(*SMALL, "--from=branch.safetensors", "--set=frozen_parameters=rgb_predict")
    first, branch, mean = (
        load_file(path)["rgb_predict.weight"] for path in ("small.safetensors", "branch.safetensors", MODEL)
    )
    assert not first.equal(branch)
    assert mean.equal(((first.float() + branch.float()) / 2).half())


def test_teacher_changes_targets(train):
    train(*SMALL, "--output=alone.safetensors")
    train(*SMALL, "--teacher=hct-lite")
    assert read_history()[0]["loss"] != read_history("alone")[0]["loss"]


def test_saved_weights_are_averaged_unless_average_share_is_zero(train):
    for fraction in (0.5, 0):
        train(*SMALL, f"--set=average_share={fraction}", "--set=final_rate_share=1", "--overwrite")
        last, averaged = (read_state()[f"{kind}/rgb_predict.weight"] for kind in ("network", "averaged"))
        assert averaged.equal(last) == (fraction == 0)
        assert load_file(MODEL)["rgb_predict.weight"].equal(averaged.half())


@pytest.mark.parametrize("preset", ["hct", "tffm"])
def test_paper_network_trains_with_its_recipe(preset, train):
    train(f"--model={preset}", "--no-pretrained", "--set=size=64", "--epochs=1", "--set=heads=2", *SMALL_ENCODERS)
    settings = json.loads(Path("runs/model.history.json").read_text())["settings"]
    assert (settings["loss"], settings["batch_size"], len(read_history())) == ("paper", RECIPES[preset].batch_size, 1)


@pytest.mark.long
@pytest.mark.parametrize("preset", ["hct", "tffm"])
def test_full_size_paper_network_trains_exports_and_streams(preset, train, command):
    train(f"--model={preset}", "--no-pretrained", "--set=steps=2", "--batch-size=1")
    assert read_config(MODEL) == PRESETS[preset]
    state = read_state()
    assert all(state[name].any() for name in state if name.endswith("/exp_avg") and state[name].ndim > 1)
    status, output = command("build", f"--model={MODEL}", "--output=model.onnx")
    assert status == 0, output
    status, output = command("stream", "--images=set", "--model=model.onnx", "--masks=masks")
    assert status == 0, output
    assert len(list(Path("masks").iterdir())) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model=unet"], "no preset 'unet'.*tffm-lite"),
        (["--recipe=quick"], "no recipe 'quick'.*fine-tune"),
        (["--from=missing"], "neither a shipped model nor a file"),
        (["--set=colour=red"], "no setting 'colour'.*learning_rate"),
        (["--set=size=100"], "multiple of encoder_stride"),
        (["--set=loss=dice"], "loss input should be 'paper'"),
        (["--set=dcm_widths=8,8"], "dcm_widths 2 field required"),
        (["--set=frozen_parameters=("], "not a regular expression"),
        (["--set=learning_rate=nan"], "learning_rate"),
        ([*SMALL, "--set=frozen_parameters=."], "matches every parameter"),
        ([*SMALL, "--set=encoder_stride=16"], "Set encoder_stride=32"),
        ([*SMALL, "--model=tffm-lite"], "different colour encoder"),
        ([*SMALL, "--validate=set"], "both --data and --validate"),
        ([*SMALL, "--output=model.pt"], "must end in .safetensors"),
        ([*SMALL, "--depth-scale=0"], "depth[_-]scale"),
    ],
)
def test_train_rejects_invalid_option_and_writes_no_file(options, message, train, tmp_path):
    assert re.search(message, train(*options, status=1))
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize("options", [["--data=corrupt"], ["--data=corrupt", "--workers=1"], ["--validate=corrupt"]])
def test_train_reports_corrupt_image_without_traceback(options, train, tmp_path):
    (shutil.copytree(tmp_path / "set", tmp_path / "corrupt") / "depth/2.png").write_bytes(b"")
    output = train(*SMALL, *options, status=1)
    assert "depth/2.png is damaged" in output
    assert "Traceback" not in output


@pytest.mark.long
def test_compiled_run_matches_eager_run(train):
    train(*SMALL, "--output=eager.safetensors")
    train(*SMALL, "--compile")
    assert read_history()[0]["loss"] == pytest.approx(read_history("eager")[0]["loss"], rel=0.1)
