import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from helpers.frames import write_image, write_labelled_scene
from helpers.training_sets import write_instance_set
from rgbd_saliency.training.instance_metrics import INSTANCE_MEASURES

STEMS = ["Kitchen-1", "kitchen-2", "office-1"]


@pytest.fixture
def evaluate(command, tmp_path):
    """Returns the JSON report of a successful run."""
    write_instance_set(tmp_path / "sets/tables", STEMS)

    def evaluate(*options):
        status, output = command("evaluate", "--instances", "--json", *options)
        assert status == 0, output
        return json.loads(output.splitlines()[0])

    return evaluate


@pytest.mark.integration
@pytest.mark.parametrize("scene", ["salient", "table"])
def test_evaluate_scores_model_and_its_streamed_labels_equally(scene, evaluate, command):
    camera = {"width": 160, "height": 120, "intrinsic_matrix": [153.6, 0, 0, 0, 153.6, 0, 79.5, 59.5, 1]}
    Path("sets/tables/intrinsics.json").write_text(json.dumps(camera))
    assert command("stream", "--images=sets/tables", "--labels=labels", "--scene", scene)[0] == 0
    direct, saved = evaluate("--data=sets", "--scene", scene), evaluate("--data=sets", "--maps=labels")
    assert direct["scene"] == scene
    assert direct["sets"] == saved["sets"]
    assert direct["sets"]["tables"]["overlap_f"] > 0.6


def test_evaluate_scores_only_frames_with_label_files(evaluate, tiny_model_path):
    Path("sets/tables/instances/kitchen-2.png").unlink()
    Path("sets/tables/instances/office-1.png").rename("sets/tables/instances/office-1.PNG")
    Path("sets/tables/instances").rename("sets/tables/Instances")
    write_labelled_scene(Path("sets/masks-only"), 1)
    sets = evaluate("--data=sets", "--model", tiny_model_path)["sets"]
    assert {name: list(scores["images"]) for name, scores in sets.items()} == {"tables": ["Kitchen-1", "office-1"]}
    assert sets["tables"]["true_objects"] == 6


def test_evaluate_averages_each_subset_over_its_frames(evaluate, command):
    shutil.copytree("sets/tables/instances", "labels")
    write_image(Path("labels/kitchen-2.png"), np.zeros((12, 16), np.uint8))
    options = "--data=sets", "--maps=labels", "--subset=KITCHEN", "--subset=o*-1"
    sets = evaluate(*options)["sets"]
    assert {name: (scores["pairs"], scores["overlap_f"]) for name, scores in sets.items()} == {
        "tables:KITCHEN": (2, 0.5),
        "tables:o*-1": (1, 1),
    }
    row = next(line for line in command("evaluate", "--instances", *options)[1].splitlines() if "KITCHEN" in line)
    assert list(map(float, row.split("|")[2:])) == [sets["tables:KITCHEN"][name] for name in INSTANCE_MEASURES]
    Path("labels/kitchen-2.png").unlink()
    assert list(evaluate("--data=sets", "--maps=labels", "--subset=office")["sets"]) == ["tables:office"]


def test_evaluate_scores_subset_of_saliency_maps(command):
    write_labelled_scene(Path("set"), 3)
    output = command("evaluate", "--data=set", "--maps=set/GT", "--subset=[01]", "--json")[1]
    assert list(json.loads(output.splitlines()[0])["sets"]["set:[01]"]["images"]) == ["0", "1"]


@pytest.mark.integration
def test_evaluate_instances_needs_neither_torch_nor_scipy(evaluate):
    program = (
        "import sys; sys.modules.update(torch=None, scipy=None, skimage=None); "
        "from rgbd_saliency.cli.main import main; main()"
    )
    arguments = "evaluate", "--instances", "--data=sets", "--worst=worst.png"
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert process.returncode == 0, process.stderr
    assert cv2.imread("worst.png").std() > 10


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--data=sets --scene=table", 2, "needs --instances"),
        ("--instances --data=sets --maps=sets --scene=table", 2, "excludes --maps"),
        ("--instances --data=sets --curves=pr.png", 2, "needs saliency maps"),
        ("--instances --data=sets/tables/RGB", 1, "no instance labels in .* named instances"),
        ("--instances --data=sets --maps=sets/tables", 1, "no map for .*Kitchen-1.png"),
        ("--instances --data=sets --maps=sets/tables/instances --subset=garage", 1, "--subset is 'garage'"),
        ("--instances --data=sets --maps=sets/tables/RGB", 1, "no black pixel"),
    ],
)
def test_evaluate_instances_rejects_invalid_options(options, status, message, evaluate, command):
    exit_status, output = command("evaluate", *options.split())
    assert exit_status == status
    assert re.search(message, " ".join(output.replace("│", " ").split()))


@pytest.mark.parametrize(
    ("stem", "message"), [("other", "other.png has no colour image"), ("office-1", "office-1.png: .* is 120x160")]
)
def test_evaluate_rejects_label_file_that_matches_no_frame(stem, message, evaluate, command, tiny_model_path):
    write_image(Path(f"sets/tables/instances/{stem}.png"), np.zeros((160, 120), np.uint8))
    status, output = command("evaluate", "--instances", "--data=sets", "--model", tiny_model_path)
    assert status == 1
    assert re.search(message, output)
