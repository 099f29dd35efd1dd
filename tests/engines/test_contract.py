"""A file that exceeds a size limit is rejected before it is read or allocated."""

import base64
import json
import os
import subprocess
import sys
import zlib
from dataclasses import replace

import onnx
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from helpers.tiny_model import SPEC, create_tiny_model, save_model

# The limit is 200 MB above the address space that the libraries use.
OPEN_WITH_MEMORY_LIMIT = """
import json, resource, sys
from pathlib import Path
from rgbd_saliency.engines import building, cpu, select
from rgbd_saliency.engines.adapter import config, wrapping
from rgbd_saliency.engines.onnx_graph import probing
from rgbd_saliency.engines.tensorrt import plans
from rgbd_saliency.models import checkpoint, export
from rgbd_saliency.support.errors import SaliencyError

used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 200_000_000,) * 2)
for name in sys.argv[1:]:
    try:
        if name.endswith(".plan"):
            plans.Plan.read(Path(name))
        elif name.startswith("third-party"):
            options = config.AdapterConfig("0..1", "0..1", "near", bgr=False)
            building.build_model(name, "fp16", options, Path("out.onnx"), True)
        else:
            select.open_engine(name, "cpu", "fp16", 1)
        print(json.dumps("opened"))
    except SaliencyError as error:
        print(json.dumps(str(error)))
"""


def create_sparse_file(path, size):
    path.touch()
    os.truncate(path, size)


def write_plan(path, fields):
    path.touch()
    path.with_suffix(".plan.json").write_text(json.dumps(fields))


def write_checkpoint(path, source, **settings):
    with safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["rgbd_saliency"])
    save_file(load_file(source), path, {"rgbd_saliency": json.dumps(header | {"config": header["config"] | settings})})


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
@pytest.mark.integration
def test_oversized_files_are_rejected_within_a_memory_limit(fixture_directory, empty_cache, tmp_path):
    for name in ("large.onnx", "large.safetensors", "weights"):
        create_sparse_file(tmp_path / name, 2_100_000_000)
    onnx.save(create_tiny_model(), tmp_path / "third-party-split.onnx", save_as_external_data=True, size_threshold=0)
    split = onnx.load(tmp_path / "third-party-split.onnx", load_external_data=False)
    del split.graph.initializer[0].external_data[:]
    split.graph.initializer[0].external_data.add(key="location", value="weights")
    (tmp_path / "third-party-split.onnx").write_bytes(split.SerializeToString())
    save_model(wide := create_tiny_model(replace(SPEC, width=100_000, height=100_000)), tmp_path / "wide.onnx")
    wide.ClearField("metadata_props")
    save_model(wide, tmp_path / "third-party-wide.onnx")

    fields = json.loads((fixture_directory / "side-file-1-bare.json").read_text())
    compressed = base64.b64encode(zlib.compress(bytes(300_000_000))).decode()
    write_plan(tmp_path / "compressed.plan", fields | {"reference": {"version": 1, "maps": {"ball": compressed}}})
    write_plan(tmp_path / "wide.plan", fields | {"width": 10**6})
    for name, file in (("large.plan", "large.plan"), ("sidecar.plan", "sidecar.plan.json")):
        write_plan(tmp_path / name, fields)
        create_sparse_file(tmp_path / file, 4_100_000_000)

    hct, tffm = (fixture_directory / f"checkpoint-{version}.safetensors" for version in (1, 2))
    write_checkpoint(tmp_path / "deep.safetensors", tffm, width=2048, feed_forward_width=2048, fusion_blocks=32)
    write_checkpoint(tmp_path / "encoder.safetensors", hct, rgb_encoder="convnext_xxlarge")
    write_checkpoint(tmp_path / "fine.safetensors", hct, size=1024, encoder_stride=1)

    expected = {
        "large.onnx": "limit for a model is 2,000 MB",
        "large.safetensors": "limit for a model is 2,000 MB",
        "third-party-split.onnx": "limit for a model with its weights is 2,000 MB",
        "wide.onnx": "from 1 to 4096",
        "third-party-wide.onnx": "from 1 to 4096",
        "compressed.plan": "cannot be decompressed",
        "wide.plan": "from 1 to 4096",
        "large.plan": "limit for a plan is 4,000 MB",
        "sidecar.plan": "sidecar file is 1 MB",
        "deep.safetensors": "does not match its own configuration",
        "encoder.safetensors": "does not match its own configuration",
        "fine.safetensors": "at most 80 times",
    }
    command = [sys.executable, "-c", OPEN_WITH_MEMORY_LIMIT, *expected]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    messages = dict(zip(expected, map(json.loads, process.stdout.splitlines()), strict=True))
    assert {name: message for name, message in messages.items() if expected[name] not in message} == {}
