"""Every preset, from random weights to a stream. The networks are downsized, except in `make test-long`."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from helpers.frames import compute_iou, write_labelled_scene
from rgbd_saliency.engines.tensorrt.plans import Plan
from rgbd_saliency.models.checkpoint import load_checkpoint, save_checkpoint
from rgbd_saliency.models.layers import resize_like
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.stream import Detector
from rgbd_saliency.training.datasets import find_labelled_pairs
from rgbd_saliency.training.inputs import compute_network_inputs
from rgbd_saliency.training.losses import supervision_loss
from rgbd_saliency.training.processes import Process
from rgbd_saliency.training.recipes import RECIPES, Recipe, get_default_recipe
from rgbd_saliency.training.trainer import Trainer

MAIN_PRESETS = ["hct-nano", "hct-lite", "tffm-lite", "hct-dino", "hct", "tffm"]
STEP_COUNT = 40


def use_small_encoders(config):
    """The decoder is unchanged. Creating and training the real encoders dominates the run time."""
    return replace(config, size=64, rgb_encoder="test_efficientnet", depth_encoder="plain", encoder_stride=32)


@pytest.fixture
def small_config(preset, request):
    if preset == "hct-dino":
        request.getfixturevalue("dinov2")
    return replace(PRESETS[preset], size={14: 56, 16: 48, 32: 64}[PRESETS[preset].encoder_stride])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.integration
def test_preset_gives_every_parameter_a_gradient(preset, small_config):
    config = (
        small_config if preset in MAIN_PRESETS else use_small_encoders(small_config)
    )  # an ablation has the encoders of `hct` or `tffm`
    network, size = create_network(config), config.size
    for name, parameter in network.named_parameters():
        if "adapter_up" in name or "depth_injection" in name:
            torch.nn.init.normal_(parameter, std=0.01)  # it starts at 0, which blocks the other factor's gradient
    predictions = network(torch.randn(2, 3, size, size), torch.rand(2, 1, size, size)).saliency
    supervision_loss(RECIPES[get_default_recipe(preset)].loss, predictions, torch.rand(2, 1, size, size)).backward()
    without_gradient = [
        name for name, parameter in network.named_parameters() if parameter.grad is None or not parameter.grad.any()
    ]
    frozen = [
        name for name, _ in network.named_parameters() if name.startswith("rgb_encoder") and "adapter" not in name
    ]
    assert without_gradient == (frozen if preset == "hct-dino" else [])


def overfit_network(config, pairs):
    network = create_network(config)
    network.rgb_encoder.is_pretrained = network.depth_encoder.is_pretrained = False
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # so few steps would not replace the initial statistics
    rate = {"vgg16.tv_in1k": 5e-4, "t2t-vit-t-14": 2e-3, "dinov2-small": 3e-3}.get(config.rgb_encoder, 8e-3)
    recipe = Recipe(STEP_COUNT, len(pairs), rate, warm_up_share=0.1, average_share=0)
    trainer, parts = Trainer(network, recipe, Process(torch.device("cpu")), None, compiled=False), []
    for frame, mask in (pair.read() for pair in pairs):
        rgb, mask = (cv2.resize(image, (config.size,) * 2, interpolation=cv2.INTER_AREA) for image in (frame.rgb, mask))
        parts.append((rgb, compute_network_inputs(frame, config.size)[1][0, ..., None], mask[..., None]))
    batch = [torch.from_numpy(np.stack(part)) for part in zip(*parts, strict=True)]
    for step in range(STEP_COUNT):
        trainer.run_step(batch, step, STEP_COUNT, trains_encoders=True)
    return trainer.averaged


def build_and_stream(network, directory, command, tmp_path):
    save_checkpoint(network, tmp_path / "model.safetensors")
    status, output = command("build", "--model", "model.safetensors", "--output", "model.plan")
    assert status == 0, output
    plan = Plan.read(tmp_path / "model.plan")
    assert (plan.precision, plan.spec.height) == ("fp16", network.config.size)
    status, output = command("stream", "--images", directory, "--model", "model.safetensors", "--masks", "masks")
    assert status == 0, output
    return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted((tmp_path / "masks").iterdir())]


@pytest.mark.parametrize("preset", ["hct-nano", "hct-lite", "tffm-lite", "hct-dino"])
@pytest.mark.integration
def test_shipped_architecture_overfits_three_pairs(preset, small_config, tmp_path):
    """`test_onnx_files.py` tests these architectures from a checkpoint to an engine."""
    config = small_config if preset in ("hct-nano", "hct-dino") else use_small_encoders(small_config)
    pairs = find_labelled_pairs(write_labelled_scene(tmp_path / "set", 3))
    save_checkpoint(overfit_network(config, pairs), tmp_path / "model.safetensors")
    network = load_checkpoint(tmp_path / "model.safetensors")
    for frame, mask in (pair.read() for pair in pairs):
        logits = network(*(torch.from_numpy(image)[None] for image in compute_network_inputs(frame, config.size))).final
        saliency = resize_like(logits, torch.from_numpy(mask)).sigmoid()[0, 0].detach().numpy()
        assert compute_iou(saliency * 255, mask) > 0.75


@pytest.mark.long
@pytest.mark.parametrize("preset", PRESETS)
def test_preset_overfits_then_builds_and_streams(preset, small_config, command, tmp_path):
    directory = write_labelled_scene(tmp_path / "set", 3)
    pairs = find_labelled_pairs(directory)
    masks = build_and_stream(overfit_network(small_config, pairs), directory, command, tmp_path)
    assert min(compute_iou(mask, pair.read()[1]) for mask, pair in zip(masks, pairs, strict=True)) > 0.75


@pytest.mark.long
@pytest.mark.parametrize("preset", MAIN_PRESETS)
@torch.no_grad()
def test_full_size_preset_engine_matches_torch(preset, small_config, command, tmp_path):
    network, directory = create_network(PRESETS[preset]).eval(), write_labelled_scene(tmp_path / "set", 1)
    assert len(build_and_stream(network, directory, command, tmp_path)) == 1
    frame, size = find_labelled_pairs(directory)[0].read()[0], network.config.size
    frame = replace(frame, rgb=cv2.resize(frame.rgb, (size, size)), depth=cv2.resize(frame.depth, (size, size)))
    rgb, nearness = (torch.from_numpy(image)[None] for image in compute_network_inputs(frame, size))
    expected = resize_like(network(rgb, nearness).final, rgb).sigmoid()[0, 0].numpy()
    saliency = Detector("model.safetensors", precision="fp32").predict(frame.rgb, frame.depth).saliency
    assert np.abs(saliency / 255 - expected).max() < 0.02
