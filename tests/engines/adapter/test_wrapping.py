"""Third-party models: each computes sigmoid(red - blue + 3 * depth), with different input and output conventions."""

import hashlib
import json
import re

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from helpers.tiny_model import create_tiny_model, save_model
from rgbd_saliency.engines.contract import METADATA_KEY, ModelSpec
from rgbd_saliency.engines.model_source import get_onnx_path, get_timing_model_path, resolve_model
from rgbd_saliency.engines.onnx_graph.precision import compute_fp16_fraction
from rgbd_saliency.engines.onnx_graph.reading import read_spec
from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.engines.tensorrt.plans import Plan
from rgbd_saliency.engines.validation import create_probe_frames, run_probes
from rgbd_saliency.stream import SaliencyError

HEIGHT, WIDTH = 24, 32
BASE_FLAGS = "--colour-norm 0..1 --rgb --depth-norm 0..1 --depth-bright near --activation sigmoid"
IMAGENET = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))


pytestmark = pytest.mark.usefixtures("empty_cache")


def create_model(
    inputs=(("image", 3), ("z", 1)),
    colour_first=True,
    dtype=np.float32,
    dynamic=False,
    channels_last=False,
    stride=1,
    classes=1,
    tail=(),
    outputs=("logits",),
    opset=17,
    channel_order=slice(None),
):
    element_type, sides = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["h", "w"] if dynamic else [HEIGHT, WIDTH]
    batch = "n" if dynamic else 1
    values = [
        helper.make_tensor_value_info(
            name, element_type, [batch, *sides, count] if channels_last else [batch, count, *sides]
        )
        for name, count in inputs
    ]
    names, depth_channels = (
        [name for name, _ in inputs][:: 1 if colour_first else -1],
        sum(count for _, count in inputs) - 3,
    )
    weight = np.reshape([1, 0, -1, *[3 / max(depth_channels, 1)] * depth_channels], (1, -1, 1, 1))[:, channel_order]
    weight = weight if classes == 1 else np.concatenate([weight * -0.25, *[weight * 0.75] * (classes - 1)])
    nodes = [
        helper.make_node("Concat", names, ["all"], axis=3 if channels_last else 1),
        helper.make_node("Transpose", ["all"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        helper.make_node("Conv", ["planes", "weight"], ["logits"], strides=[stride] * 2),
        *(
            helper.make_node(operator, sources.split(), [output_name], **options)
            for operator, sources, output_name, options in tail
        ),
    ]
    results = [helper.make_tensor_value_info(name, element_type, None) for name in outputs]
    graph = helper.make_graph(
        nodes, "third_party", values, results, [numpy_helper.from_array(weight.astype(dtype), "weight")]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def compute_expected_maps(colour=lambda rgb: rgb, depth=lambda nearness: nearness.clip(0), stride=1):
    maps = []
    for rgb, nearness in create_probe_frames(ModelSpec(HEIGHT, WIDTH, (0, 0, 0), (1, 1, 1))).values():
        logits = (colour(rgb)[0] - colour(rgb)[2] + 3 * depth(nearness))[::stride, ::stride]
        maps.append(1 / (1 + np.exp(-cv2.resize(logits.astype(np.float32), (WIDTH, HEIGHT)))))
    return np.array(maps)


def compute_maps(model, engine="cpu", precision="fp32"):
    return np.array(list(run_probes(open_engine(model, engine, precision, 1)).values()))


def normalise_imagenet(image):
    return (image - IMAGENET[0]) / IMAGENET[1]


SIGMOID = ("Sigmoid", "logits", "map", {})
DYNAMIC_RESHAPE = [("Shape", "logits", "s", {}), ("Abs", "s", "t", {}), ("Reshape", "logits t", "map", {})]
CASES = {
    "two inputs": ({}, BASE_FLAGS, {}),
    "one input": ({"inputs": [("x", 4)]}, f"{BASE_FLAGS} --depth-position last", {}),
    "one input, depth first": (
        {"inputs": [("x", 4)], "channel_order": [3, 0, 1, 2]},
        f"{BASE_FLAGS} --depth-position first",
        {},
    ),
    "six channels": ({"inputs": [("x", 6)]}, f"{BASE_FLAGS} --depth-position last", {}),
    "colour only": ({"inputs": [("x", 3)]}, "--rgb --colour-norm 0..1 --activation sigmoid", {"depth": np.zeros_like}),
    "depth first": ({"inputs": [("a", 1), ("b", 3)], "colour_first": False}, BASE_FLAGS, {}),
    "depth by name": ({"inputs": [("depth_image", 3), ("image", 3)], "colour_first": False}, BASE_FLAGS, {}),
    "depth by option": ({"inputs": [("a", 3), ("b", 3)], "colour_first": False}, f"{BASE_FLAGS} --depth-input a", {}),
    "contract names, swapped": ({"inputs": [("depth", 3), ("rgb", 1)]}, BASE_FLAGS, {}),
    "FP16": ({"dtype": np.float16}, BASE_FLAGS, {}),
    "channels last": ({"channels_last": True}, BASE_FLAGS, {}),
    "opset 9": ({"opset": 9, "stride": 2}, BASE_FLAGS, {"stride": 2}),
    "dynamic": ({"dynamic": True, "tail": DYNAMIC_RESHAPE, "outputs": ["map"]}, f"{BASE_FLAGS} --size 32x24", {}),
    "two classes": ({"classes": 2}, f"{BASE_FLAGS} --object-class 1", {}),
    "two classes, object first": (
        {"classes": 2, "tail": [("Neg", "logits", "map", {})], "outputs": ["map"]},
        f"{BASE_FLAGS} --object-class 0",
        {},
    ),
    "two classes, last, as probabilities": (
        {
            "classes": 2,
            "tail": [("Softmax", "logits", "p", {"axis": 1}), ("Transpose", "p", "map", {"perm": [0, 2, 3, 1]})],
            "outputs": ["map"],
        },
        BASE_FLAGS.replace("--activation sigmoid", "--object-class 1"),
        {},
    ),
    "squeezed, among several": (
        {"tail": [SIGMOID, ("Squeeze", "map", "flat", {})], "outputs": ["logits", "flat"]},
        BASE_FLAGS.replace("--activation sigmoid", "--saliency-output flat"),
        {},
    ),
    "BGR, far is bright": (
        {"inputs": [("rgb", 3), ("depth", 3)]},
        "--colour-norm imagenet --bgr --depth-norm imagenet --depth-bright far --activation sigmoid",
        {
            "colour": lambda rgb: normalise_imagenet(rgb)[::-1],
            "depth": lambda near: normalise_imagenet(1 - near.clip(0)).mean(0),
        },
    ),
    "custom normalisation": (
        {},
        "--rgb --colour-norm 0.1,0.2,0.3/0.5 --depth-norm nearness --activation sigmoid",
        {"colour": lambda rgb: (rgb - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 0.5, "depth": lambda near: near},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_timing_model_needs_no_options(case, tmp_path):
    source = save_model(create_model(**CASES[case][0]), tmp_path / "third_party.onnx")
    timing_path = get_timing_model_path(source, (WIDTH, HEIGHT))
    assert (resolve_model(timing_path).timing_only, resolve_model(source).timing_only) == (True, False)
    assert compute_maps(timing_path).shape == compute_expected_maps().shape


@pytest.mark.parametrize("case", CASES)
@pytest.mark.integration
def test_adapted_model_reproduces_the_original_maps(case, command, tmp_path):
    model_options, flags, map_options = CASES[case]
    source = save_model(create_model(**model_options), tmp_path / "third_party.onnx")
    status, output = command("build", "--model", source, "--output", "adapted.onnx", *flags.split())
    assert status == 0, output
    adapted_model = onnx.load(tmp_path / "adapted.onnx")
    onnx.checker.check_model(adapted_model, full_check=True)
    assert compute_fp16_fraction(adapted_model) > 0
    for model in (source, tmp_path / "adapted.onnx"):
        assert np.abs(compute_maps(model) - compute_expected_maps(**map_options)).max() < 0.003
    status, output = command("build", "--model", source, "--output", "adapted.plan")
    assert status == 0, output
    assert Plan.read(tmp_path / "adapted.plan").reference is not None


@pytest.mark.parametrize(
    ("model_options", "flags", "messages"),
    [
        ({"dynamic": True}, "", ["--size", "--colour-norm", "--depth-norm", "--depth-bright", "--activation"]),
        ({}, BASE_FLAGS.replace("--rgb", ""), ["--rgb or --bgr"]),
        ({"inputs": [("rgb", 3), ("depth", 1)]}, BASE_FLAGS.replace("--rgb", ""), ["--rgb or --bgr"]),
        ({"inputs": [("x", 4)]}, BASE_FLAGS, ["--depth-position first or last"]),
        ({"inputs": [("x", 3)]}, BASE_FLAGS, ["colour only"]),
        ({"classes": 2}, BASE_FLAGS, ["--object-class 1", "--object-class 0"]),
        ({"inputs": [("a", 3), ("b", 3)]}, BASE_FLAGS, ["could be depth", "--depth-input"]),
        ({"inputs": [("x", 3), ("range_image", 3)]}, BASE_FLAGS, ["could be depth", "--depth-input"]),
        ({"classes": 2}, f"{BASE_FLAGS} --object-class 2", ["--object-class 1", "--object-class 0"]),
        ({}, f"{BASE_FLAGS} --depth-input d", ["not an input", "'z' (1x1x24x32)"]),
        ({"inputs": [("a", 3), ("b", 1), ("c", 1)]}, BASE_FLAGS, ["Its inputs are"]),
        ({"inputs": [("a", 5)]}, BASE_FLAGS, ["not one image"]),
        ({"dtype": np.uint8}, BASE_FLAGS, ["UINT8"]),
        ({"tail": [SIGMOID], "outputs": ["logits", "map"]}, BASE_FLAGS, ["several outputs", "--saliency-output"]),
        ({}, f"{BASE_FLAGS} --saliency-output x", ["not an output", "'logits'"]),
        ({"tail": [SIGMOID], "outputs": ["map"]}, BASE_FLAGS, ["probability already"]),
        ({}, BASE_FLAGS.replace("sigmoid", "none"), ["not 0 to 1", "--activation sigmoid"]),
        ({"classes": 5}, BASE_FLAGS, ["not one map"]),
        ({}, f"{BASE_FLAGS} --size 64x64", ["fixed at 32x24"]),
        ({}, f"{BASE_FLAGS} --colour-norm 0.5/0", ["--colour-norm is '0.5/0'"]),
        ({}, f"{BASE_FLAGS} --depth-norm imagenet", ["1 channel"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_build_names_the_missing_or_invalid_option(model_options, flags, messages, command, tmp_path):
    source = save_model(create_model(**model_options), tmp_path / "third_party.onnx")
    status, output = command("build", "--model", source, "--output", "adapted.onnx", *flags.split())
    assert (status, [message for message in messages if message not in output]) == (1, []), output
    assert not re.search(r"`\w+(=[^`]+)?`", output)  # every parameter is shown as its flag
    assert not (tmp_path / "adapted.onnx").exists()
    assert get_onnx_path(source) == source


@pytest.mark.integration
def test_stream_accepts_a_model_only_after_registration(command, tmp_path, monkeypatch):
    source = save_model(create_model(), tmp_path / "third_party.onnx")
    get_timing_model_path(source)
    stream = "stream", "--camera", "demo", "--model", source, "--engine", "cpu", "--frames", 2, "--masks", "masks"
    status, output = command(*stream)
    assert (status, f"rgbd-saliency build --model {source}" in output) == (1, True)
    monkeypatch.setattr("rgbd_saliency.engines.tensorrt.library.find_installed_module", lambda: None)
    assert "ready for the CPU" in command("build", "--model", source, *BASE_FLAGS.split())[1]
    assert command(*stream)[0] == 0
    assert len(list((tmp_path / "masks").iterdir())) == 2
    assert get_timing_model_path(source) == source


@pytest.mark.parametrize(
    ("model_options", "bgr", "map_options"),
    [
        ({"inputs": [("x", 4)], "classes": 2}, False, {}),
        ({"inputs": [("image", 3), ("z", 3)]}, True, {"colour": lambda rgb: rgb[::-1]}),
        ({"inputs": [("x", 3)]}, False, {"depth": np.zeros_like}),
    ],
)
def test_first_release_registration_keeps_its_meaning(model_options, bgr, map_options, command, empty_cache, tmp_path):
    source = save_model(create_model(**model_options), tmp_path / "third_party.onnx")
    flags = {"colour_norm": "0..1", "depth_norm": "0..1", "depth_bright": "near", "activation": "sigmoid", "bgr": bgr}
    flags |= dict.fromkeys(("size", "colour_input", "depth_input", "saliency_output")) | {"timing_only": False}
    data, key = json.dumps(flags).encode(), hashlib.sha256(source.read_bytes() + b"()").hexdigest()[:20]
    empty_cache.mkdir(0o700)
    (empty_cache / f"conventions-{key}.flags").write_bytes(hashlib.sha256(data).hexdigest().encode() + data)
    assert np.abs(compute_maps(source) - compute_expected_maps(**map_options)).max() < 0.003
    assert command("build", "--model", source, "--output", "adapted.onnx")[0] == 0


@pytest.mark.integration
def test_new_options_replace_the_registration(command, tmp_path):
    source = save_model(create_model(classes=2), tmp_path / "third_party.onnx")
    for object_class, expected_maps in enumerate((1 - compute_expected_maps(), compute_expected_maps())):
        flags = *BASE_FLAGS.split(), "--object-class", object_class
        assert command("build", "--model", source, "--output", f"{object_class}.onnx", *flags)[0] == 0
        assert np.abs(compute_maps(source) - expected_maps).max() < 0.003


def test_adapted_model_key_covers_external_weights(command, tmp_path):
    source = tmp_path / "third_party.onnx"
    onnx.save(create_model(), source, save_as_external_data=True, location="weights", size_threshold=0)
    assert command("build", "--model", source, "--output", "adapted.onnx", *BASE_FLAGS.split())[0] == 0
    (tmp_path / "weights").write_bytes(bytes(16))
    assert np.allclose(compute_maps(source), 0.5)
    (tmp_path / "weights").unlink()
    assert np.abs(compute_maps(tmp_path / "adapted.onnx") - compute_expected_maps()).max() < 0.003
    with pytest.raises(SaliencyError, match="Keep their file beside it"):
        get_onnx_path(source)


def test_partial_metadata_replaces_options(command, tmp_path):
    model = create_model(dynamic=True)
    helper.set_model_props(model, {METADATA_KEY: '{"width": 32, "height": 24, "mean": [0, 0, 0], "std": [1, 1, 1]}'})
    flags = BASE_FLAGS.removeprefix("--colour-norm 0..1").split()
    assert command("build", "--model", save_model(model, tmp_path / "part.onnx"), "--output", "a.onnx", *flags)[0] == 0
    assert read_spec(tmp_path / "a.onnx") == ModelSpec(HEIGHT, WIDTH, (0, 0, 0), (1, 1, 1))


def test_build_embeds_external_weights_without_options(command, tiny_model_path, tmp_path):
    onnx.save(create_tiny_model(), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    assert command("build", "--model", "split.onnx", "--output", "b.onnx")[0] == 0
    assert np.array_equal(compute_maps(tmp_path / "b.onnx"), compute_maps(tiny_model_path))


def test_native_model_is_not_adapted(command, tiny_model_path):
    for native_model in (tiny_model_path, "hct-lite"):
        assert get_timing_model_path(native_model) == native_model
        assert "Omit the adapter options" in command("build", "--model", native_model, "--bgr")[1]


def test_adapted_file_without_metadata_is_adapted_again(command, tmp_path):
    source = save_model(create_model(inputs=[("rgb", 3), ("depth", 1)]), tmp_path / "third_party.onnx")
    assert command("build", "--model", source, "--output", "adapted.onnx", *BASE_FLAGS.split())[0] == 0
    (model := onnx.load(tmp_path / "adapted.onnx")).ClearField("metadata_props")
    flags = BASE_FLAGS.removesuffix(" --activation sigmoid").split()
    assert (
        command("build", "--model", save_model(model, tmp_path / "bare.onnx"), "--output", "again.onnx", *flags)[0] == 0
    )
    onnx.checker.check_model(tmp_path / "again.onnx", full_check=True)
    assert np.abs(compute_maps(tmp_path / "again.onnx") - compute_expected_maps()).max() < 0.003


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["colour only", "channels last", "dynamic", "BGR, far is bright", "opset 9"])
@pytest.mark.integration
def test_adapted_model_reproduces_the_original_maps_on_the_gpu(case, command, tmp_path):
    model_options, flags, map_options = CASES[case]
    source = save_model(create_model(**model_options), tmp_path / "third_party.onnx")
    assert np.isfinite(compute_maps(get_timing_model_path(source, (WIDTH, HEIGHT)), "tensorrt", "fp16")).all()
    status, output = command("build", "--model", source, *flags.split())
    assert (status, "matches FP32" in output) == (0, True), output
    assert np.abs(compute_maps(source, "tensorrt", "fp16") - compute_expected_maps(**map_options)).max() < 0.01
