"""Randomly mutated model files. Each must load as a valid model or raise SaliencyError."""

import json
import random
import struct

import numpy as np
import pytest
import torch

from helpers.mutations import mutate_byte, mutate_json, mutate_message
from helpers.tiny_model import SPEC, create_tiny_model
from rgbd_saliency.engines.adapter.config import AdapterConfig
from rgbd_saliency.engines.building import build_model
from rgbd_saliency.engines.cache import compute_checksum
from rgbd_saliency.engines.onnx_graph.precision import convert_to_fp32
from rgbd_saliency.engines.onnx_graph.reading import read_spec
from rgbd_saliency.engines.tensorrt.plans import FIELDS_CHECKSUM_KEY, Plan, read_sidecar
from rgbd_saliency.models.checkpoint import load_checkpoint
from rgbd_saliency.stream import SaliencyError

ADAPTER_CONFIG = AdapterConfig("0..1", "0..1", "near", bgr=False)


@pytest.fixture(params=[1, pytest.param(50, marks=pytest.mark.long)])
def round_count(request):
    return request.param


def assert_no_unexpected_error(count, path, mutate, read):
    error_count = 0
    for seed in range(count):
        path.write_bytes(mutate(random.Random(seed)))
        try:
            read()
        except SaliencyError:
            error_count += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert error_count > count / 4


def assert_valid_spec(spec):
    assert all(type(length) is int and 1 <= length <= 4096 for length in (spec.height, spec.width))
    assert np.isfinite((np.ones(3, np.float32) - np.float32(spec.mean)) / np.float32(spec.std)).all()


def test_read_spec_handles_mutated_metadata(round_count, tmp_path):
    def mutate(rng):
        model = create_tiny_model()
        model.metadata_props[0].value = json.dumps(mutate_json(json.loads(SPEC.to_json()), rng))
        return rng.choice([model.SerializeToString(), mutate_byte(create_tiny_model().SerializeToString(), rng)])

    def read():
        spec = read_spec(tmp_path / "model.onnx")
        assert_valid_spec(spec)
        assert spec.tensor_shapes == SPEC.tensor_shapes

    assert_no_unexpected_error(200 * round_count, tmp_path / "model.onnx", mutate, read)


@pytest.mark.parametrize("is_third_party", [False, True])
@pytest.mark.integration
def test_build_model_handles_a_mutated_graph(is_third_party, round_count, empty_cache, tmp_path):
    source, output = tmp_path / "model.onnx", tmp_path / "built.onnx"

    def mutate(rng):
        model = convert_to_fp32(create_tiny_model())
        if is_third_party:
            model.ClearField("metadata_props")
        if rng.random() < 0.3:
            return mutate_byte(model.SerializeToString(), rng)
        mutate_message(model.graph, rng)
        return model.SerializeToString()

    def read():
        for precision in ("fp32", "fp16"):
            build_model(
                str(source), precision, ADAPTER_CONFIG if is_third_party else AdapterConfig(), output, overwrite=True
            )
            assert_valid_spec(read_spec(output))

    assert_no_unexpected_error(40 * round_count, source, mutate, read)


@pytest.mark.parametrize("has_fields_checksum", [True, False])
def test_plan_read_handles_a_mutated_sidecar(has_fields_checksum, round_count, fixture_directory, tmp_path):
    spec, details = read_sidecar(fixture_directory / "side-file-1.json")
    plan = Plan(tmp_path / "a.plan", b"plan", spec=spec, **details | {"sha256": compute_checksum(b"plan")})
    (sidecar, text), _ = plan.to_files(plan.path).items()
    fields = {
        name: value for name, value in json.loads(text).items() if has_fields_checksum or name != FIELDS_CHECKSUM_KEY
    }
    plan.path.write_bytes(plan.data)

    def mutate(rng):
        text = json.dumps(fields).encode()
        changed = json.dumps(mutate_json(fields, rng)).encode()
        return rng.choice([changed, mutate_byte(text, rng), mutate_byte(text, rng, 500)])

    def read():
        opened = Plan.read(plan.path)
        assert_valid_spec(opened.spec)
        assert (type(opened.precision), type(opened.timing_only)) == (str, bool)
        assert opened == plan or not has_fields_checksum

    sidecar.write_text(json.dumps(fields))
    assert Plan.read(plan.path) == plan
    assert_no_unexpected_error(200 * round_count, sidecar, mutate, read)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.integration
def test_load_checkpoint_handles_a_mutated_file(version, round_count, fixture_directory, tmp_path):
    data = (fixture_directory / f"checkpoint-{version}.safetensors").read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    table, metadata = (table := json.loads(data[8:end])), json.loads(table["__metadata__"]["rgbd_saliency"])

    def mutate(rng):
        header = rng.choice([mutate_json(metadata, rng), metadata | {"config": mutate_json(metadata["config"], rng)}])
        with_header = table | {"__metadata__": {"rgbd_saliency": json.dumps(header)}}
        text = json.dumps(rng.choice([with_header, with_header, mutate_json(table, rng)])).encode()
        offset = rng.randrange(end, len(data) - 8)
        corrupt_files = (
            mutate_byte(data, rng, end),
            data[:offset] + b"\xff" * 8 + data[offset + 8 :],
            mutate_byte(data, rng),
        )
        return rng.choice([*[struct.pack("<Q", len(text)) + text + data[end:]] * 4, *corrupt_files])

    def read():
        network = load_checkpoint(tmp_path / "model.safetensors")
        with torch.no_grad():
            assert network(*(zeros + 0.5 for zeros in network.create_zero_inputs())).final.isfinite().all()

    assert_no_unexpected_error(40 * round_count, tmp_path / "model.safetensors", mutate, read)
