"""Ships a checkpoint under a name, and regenerates every file that derives from it. See docs/development.md."""

import argparse
import logging
import random
import sys
import tempfile
from pathlib import Path

from rgbd_saliency.engines.model_source import TEMPLATE_SUFFIX, assemble_model
from rgbd_saliency.engines.template import create_template, read_hub_checksums
from rgbd_saliency.support.console import track_progress
from rgbd_saliency.support.errors import SaliencyError
from rgbd_saliency.support.files import write_files_atomically
from rgbd_saliency.training.datasets import find_labelled_pairs
from rgbd_saliency.training.quantisation import write_int8

CHECKPOINT_DIRECTORY, ONNX_DIRECTORY = Path("models/shipped"), Path("engines/shipped")
FRAME_COUNT = 320  # for INT8, divided equally among the sets


def create_int8_model(checkpoint_path: Path, set_directories: list[Path]) -> bytes:
    pairs = []
    for directory in set_directories:
        candidates = find_labelled_pairs(directory, requires_depth=False, reads_masks=False)
        pairs += random.Random(0).sample(candidates, min(len(candidates), FRAME_COUNT // len(set_directories)))
    frames = (pair.read()[0] for pair in track_progress(pairs, "Calibrating INT8", len(pairs)))
    with tempfile.TemporaryDirectory() as directory:
        write_int8(checkpoint_path, frames, path := Path(directory, "int8.onnx"))
        return path.read_bytes()


def ship_model(checkpoint_path: Path, name: str, set_directories: list[Path]) -> None:
    """Writes nothing until every file has been generated."""
    if not (CHECKPOINT_DIRECTORY.is_dir() and ONNX_DIRECTORY.is_dir()):
        raise SaliencyError(
            f"{CHECKPOINT_DIRECTORY} or {ONNX_DIRECTORY} is missing. Run this in the repository's root."
        )
    int8_path = ONNX_DIRECTORY / "int8" / f"{name}.onnx"
    if int8_path.exists() and not set_directories:
        raise SaliencyError(f"{int8_path} would be stale. Pass training sets with --data, or delete that file.")
    if set_directories and read_hub_checksums(checkpoint_path):
        raise SaliencyError("A model with hub weights ships without INT8, which would contain them. Omit --data.")
    exported_model = assemble_model(checkpoint_path).read_bytes()
    files = {CHECKPOINT_DIRECTORY / f"{name}.safetensors": checkpoint_path.read_bytes()}
    onnx_path, template_path = (ONNX_DIRECTORY / f"{name}{suffix}" for suffix in (".onnx", TEMPLATE_SUFFIX))
    if set_directories:
        files |= {onnx_path: exported_model, int8_path: create_int8_model(checkpoint_path, set_directories)}
        int8_path.parent.mkdir(exist_ok=True)
    else:
        files[template_path] = create_template(exported_model, checkpoint_path)
    write_files_atomically(files)
    (template_path if set_directories else onnx_path).unlink(missing_ok=True)
    for path, content in files.items():
        print(f"Wrote {path} ({len(content) / 1e6:.2f} MB)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("name", help="the shipped model's name, such as hct-nano")
    parser.add_argument(
        "--data", type=Path, action="append", default=[], help="a training set on which to calibrate INT8"
    )
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rgbd_saliency").setLevel(logging.INFO)
    try:
        ship_model(arguments.checkpoint, arguments.name, arguments.data)
    except (SaliencyError, OSError) as error:
        sys.exit(str(error))
