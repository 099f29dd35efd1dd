import json
from importlib.metadata import version

import pytest

from rgbd_saliency.cli import app, config


@pytest.fixture
def parse(command, tmp_path, monkeypatch):
    """Parses `stream` with a configuration file. Returns its arguments, or its error as one line."""
    calls = []
    monkeypatch.setattr(app, "_handle_errors", lambda function: _record_calls(function, calls))

    def parse(text, *arguments):
        (tmp_path / "c.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        status, output = command("stream", "--config", "c.toml", *arguments)
        assert status == (0 if calls else 2)
        return calls.pop() if calls else " ".join(output.replace("│", " ").split())

    return parse


def _record_calls(function, calls):
    def record_call(**options):
        calls.append(options)

    record_call.__signature__, record_call.__annotations__ = function.__signature__, function.__annotations__
    return record_call


def test_config_sets_options_of_every_kind(parse, monkeypatch):
    monkeypatch.setenv("HOME", "/home/robot")
    options = parse(
        '\ufeffFrames = 7\r\ncamera = "demo"\r\ncolour_map = "jet"\nno-guided = true\nserve = false\nloop = true\n'
        'profile = ["a.json", "~/b.html"]\nworkspace = [-1, -1, 0, 1, 1, inf]\nshow = false\n'
    )
    expected = {"frames": 7, "camera": ["demo"], "colour_map": "jet", "guided": False, "serve": False, "loop": True}
    assert {name: options[name] for name in expected} == expected
    assert [*map(str, options["profile"])] == ["a.json", "/home/robot/b.html"]
    assert (options["workspace"], options["show"]) == ("-1,-1,0,1,1,inf", False)


def test_config_yields_to_command_line(parse):
    text = 'frames = 7\ncamera = "demo"\nprofile = "a.json"\nguided = true\nfar = 2'
    options = parse(text, "--frames=3", "--bag", "walk.bag", "--profile", "b.json", "--no-guided")
    assert (options["frames"], options["guided"], options["far"]) == (3, False, 2)
    assert (options["camera"] or None, [*map(str, options["profile"])]) == (None, ["b.json"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frmes = 7", "there is no option frmes. The nearest is frames"),
        ('config = "other.toml"', "there is no option config"),
        ("[stream]\nframes = 7", "top level"),
        ("frames = 7.5", "frames in c.toml"),
        ("frames = 0", "frames in c.toml"),
        ("frames = true", "must be a number"),
        ('serve = "false"', "true or false"),
        ('style = ["blur", "heat"]', "one value"),
        ("max_skew = 1\nmax-skew = 2", "twice"),
        ("frames = 7\nstyle = blur", "line 2"),
        ("frames = 7".encode("utf-16"), "UTF-8"),
        pytest.param("#" * (config.MAX_BYTES + 1), "over 1 MB", id="oversized"),
    ],
)
def test_config_error_names_the_cause(text, message, parse):
    assert message in parse(text)


def test_stray_url_is_not_quoted(command):
    status, output = command("stream", "--camera", "demo", "rtsp://user:secret@127.0.0.1/a")
    assert (status, "no option before it" in output, "secret" in output) == (2, True, False)


def test_config_runs_stream(command, tmp_path, tiny_model_path):
    (tmp_path / "c.toml").write_text(f"camera = 'demo'\nframes = 2\nobjects = 'o.jsonl'\nmodel = '{tiny_model_path}'")
    assert command("stream", "--config", "c.toml")[0] == 0
    assert [json.loads(line)["camera"] for line in (tmp_path / "o.jsonl").read_text().splitlines()] == ["demo"] * 2


def test_shipped_config_is_valid(parse, root):
    assert parse((root / "deploy/rgbd-saliency.toml").read_text())["camera"] == ["realsense"]


@pytest.mark.parametrize("arguments", [["--version"], ["stream", "--version"]])
def test_version_option_prints_version(arguments, command):
    assert command(*arguments) == (0, f"rgbd-saliency {version('rgbd-saliency')}\n")
