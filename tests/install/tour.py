"""What a new user tries, for an environment with only the core. Run it in an empty directory: tour.py FIXTURES."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.request import urlopen

import av
import cv2

from rgbd_saliency import stream
from rgbd_saliency.stream import Detector, SaliencyStream
from rgbd_saliency.stream.sinks import WebView

FIXTURES = Path(sys.argv[1])


def command(*arguments, status=0):
    done = subprocess.run([Path(sys.executable).with_name("rgbd-saliency"), *arguments], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), (arguments, done.stdout, done.stderr)
    return done.stdout + done.stderr


assert Path(stream.__file__).is_relative_to(sys.prefix)
assert find_spec("torch") is None

command("stream", "--camera=demo", "--frames=8", "--no-show", "--record=demo.db3")
outputs = "--video=out.mp4", "--masks=masks", "--objects=objects.jsonl", "--profile=report.html"
command("stream", "--bag=demo.db3", "--no-show", *outputs)
lines = [json.loads(line) for line in Path("objects.jsonl").read_bytes().splitlines()]
assert lines[0]["objects"][0]["distance_m"] > 0.3
with av.open("out.mp4") as video:
    assert len(list(video.decode(video=0))) == len(list(Path("masks").glob("*.png"))) == len(lines)
assert b"<svg" in Path("report.html").read_bytes()

for recording in (*FIXTURES.glob("*.bag"), *FIXTURES.glob("*.db3")):
    assert SaliencyStream(recording).run().frames == 4

view = WebView(port=0)
with SaliencyStream("demo", model="tffm-lite", sinks=[view]) as demo:
    result = demo.read()
    page = urlopen(view.url).read().decode()
    for name in ("status", "metrics", *re.findall(r'(?:src|href)="([\w/]+\.\w+)"', page)):
        assert urlopen(view.url + name).read()
assert Detector().predict(result.rgb, result.depth).saliency.max() > 200

assert '"faults": 0' in command("doctor", "--json")
assert '"cameras"' in command("devices", "--json")
assert '"aligned"' in command("calibrate", "check", "--bag=demo.db3", "--json")
command("calibrate", "export", "--bag=demo.db3", "--output=rig.json")
command("calibrate", "show", "--bag=demo.db3", "--calibration=rig.json")
command("calibrate", "board")
assert "160x120" in command("benchmark", "--cameras=2", "--frames=5", "--size=160x120")

for directory, image in {"RGB": result.rgb[..., ::-1], "depth": result.depth * 1000, "GT": result.saliency}.items():
    Path("set", directory).mkdir(parents=True)
    cv2.imwrite(f"set/{directory}/0.png", image.astype("uint16" if directory == "depth" else "uint8"))
assert '"s_measure": 0.9' in command("evaluate", "--data=set", "--json")
assert "held-out frames" in command("build", "--int8=demo.db3", "--output=int8.onnx")

checkpoint = Path(stream.__file__).parent.parent / "models/shipped/hct-lite.safetensors"
for extra, *arguments in [
    ("train", "train", "--data=set"),
    ("train", "stream", "--camera=demo", "--frames=1", "--no-show", f"--model={checkpoint}"),
    ("plots", "evaluate", "--data=set", "--curves=curves.png"),
    ("tensorrt", "build"),
    ("bench", "benchmark"),
]:
    assert f"[{extra}]" in command(*arguments, status=1), arguments
