import json
import re
import shutil
import subprocess
import sys

import cv2
import pytest

from helpers.frames import write_labelled_scene
from rgbd_saliency.cli.app import run_app


@pytest.fixture
def evaluate(command, tmp_path, capsys):
    """Returns the JSON report of a successful run. Nothing else may reach standard output."""
    for name, count in (("sets/[red]$a_$", 3), ("sets/NLPR/testset", 2)):
        write_labelled_scene(tmp_path / name, count)

    def evaluate(*options):
        with pytest.raises(SystemExit, match="0"):
            run_app(arguments=["evaluate", "--json", *map(str, options)])
        return json.loads(capsys.readouterr().out)

    return evaluate


@pytest.mark.integration
def test_evaluate_scores_model_and_its_streamed_masks_equally(evaluate, command, tiny_model_path):
    for directory, name in (("sets/[red]$a_$", "[red]$a_$"), ("sets/NLPR/testset", "nlpr")):
        assert command("stream", "--images", directory, "--model", tiny_model_path, "--masks", f"maps/{name}")[0] == 0
    direct, saved = evaluate("--data=sets", "--model", tiny_model_path), evaluate("--data=sets", "--maps=maps")
    assert (direct["version"], direct["model"], saved["maps"]) == (1, str(tiny_model_path), "maps")
    assert direct["sets"] == saved["sets"]
    assert {name: list(scores["images"]) for name, scores in direct["sets"].items()} == {
        "NLPR/testset": ["0", "1"],
        "[red]$a_$": ["0", "1", "2"],
    }
    assert evaluate("--data=sets", "--model", tiny_model_path, "--no-depth")["sets"] != direct["sets"]


@pytest.mark.integration
def test_evaluate_accepts_saved_maps_of_any_size_with_only_masks(evaluate, tmp_path):
    shutil.copytree("sets/NLPR/testset/GT", "bare/GT")
    (tmp_path / "maps").mkdir()
    for stem, source in (("0", 0), ("1", 1), ("unused", 0)):
        cv2.imwrite(f"maps/{stem}.bmp", cv2.resize(cv2.imread(f"bare/GT/{source}.png"), (256, 256)))
    assert evaluate("--data=bare", "--maps=maps", "--worst=worst.png")["sets"]["bare"]["s_measure"] > 0.96


@pytest.mark.integration
def test_evaluate_shows_every_set_in_table_and_plots(evaluate, command, tiny_model_path):
    expected = evaluate("--data=sets", "--model", tiny_model_path)["sets"]["[red]$a_$"]
    options = "evaluate", "--data=sets", "--model", tiny_model_path, "--curves=out/pr.png", "--worst=out/worst.png"
    status, output = command(*options)
    assert status == 0, output
    row = next(line for line in output.splitlines() if "[red]$a_$" in line).split("|")
    columns = ("pairs", "s_measure", "max_f", "adaptive_f", "max_e", "adaptive_e", "mae")
    assert list(map(float, row[1:])) == [round(expected[name], 4) for name in columns]
    assert all(cv2.imread(f"out/{name}.png").std() > 10 for name in ("pr", "worst"))
    assert "--overwrite" in command(*options)[1]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--data=sets/[red]$a_$", "--maps=sets/NLPR/testset/GT"], 1, r"no map for .*GT/2\.png"),
        (["--data=sets", "--maps=sets/NLPR"], 1, "no subdirectory NLPR"),
        (["--data=nowhere"], 1, "nowhere is not a directory"),
        (["--data=sets", "--maps=sets", "--model=hct-lite"], 2, "either"),
        (["--data=sets", "--curves=pr.txt"], 2, r"\.png"),
    ],
)
def test_evaluate_rejects_invalid_options(options, status, message, evaluate, command):
    exit_status, output = command("evaluate", *options)
    assert exit_status == status
    assert re.search(message, output)


@pytest.mark.integration
def test_evaluate_needs_no_torch_for_shipped_model(evaluate):
    program = "import sys; sys.modules['torch'] = None; from rgbd_saliency.cli.main import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", program, "evaluate", "--data=sets", "--worst=w.png"], capture_output=True
    )
    assert process.returncode == 0, process.stderr
