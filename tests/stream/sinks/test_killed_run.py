"""The files of a killed run, and the playback of videos in a browser."""

import json
import re
import shutil
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest

from rgbd_saliency.stream import Frame, SaliencyStream
from rgbd_saliency.stream.sinks import VideoFile

pytestmark = pytest.mark.integration

SUFFIXES = "mp4", "mov", "mkv"
SECONDS = 3
COLOUR = 200, 40, 90
# Plain frames compress so well that they would stay in any buffer that is not flushed.
PROGRAM = f"""
import sys, time
import numpy as np
from rgbd_saliency.stream import Frame, SaliencyStream
from rgbd_saliency.stream.sinks import MaskFolder, VideoFile
from rgbd_saliency.stream.sinks.object_lines import ObjectLines

def generate_frames():
    yield from (Frame(np.full((49, 65, 3), {COLOUR}, np.uint8), None, timestamp=n / 30) for n in range({30 * SECONDS}))
    time.sleep(0.3)
    print(flush=True)
    time.sleep(100)

sinks = [*(VideoFile(f"killed.{{suffix}}") for suffix in {SUFFIXES}), MaskFolder("masks"), ObjectLines("objects.jsonl")]
SaliencyStream(generate_frames(), sys.argv[1], "cpu", sinks=sinks).run()
"""
PAGE = """<script>
const waitForEvent = (video, event) => new Promise((done, fail) => {
  video.addEventListener(event, done);
  video.onerror = () => fail(video.error.message);
});
async function playVideo(name) {
  const video = Object.assign(document.createElement("video"), {src: name, muted: true, playbackRate: 4});
  await waitForEvent(video, "loadeddata");
  const duration = video.duration;
  video.currentTime = 2.2;
  await waitForEvent(video, "seeked");
  const seekTime = video.currentTime;
  await Promise.all([video.play(), waitForEvent(video, "ended")]);
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  canvas.drawImage(video, 20, 20, 1, 1, 0, 0, 1, 1);
  const colour = [...canvas.getImageData(0, 0, 1, 1).data.slice(0, 3)];
  return {duration, seekTime, end: video.currentTime, height: video.videoHeight, colour};
}
Promise.all(NAMES.map(playVideo)).catch(String).then(playback => {
  console.log(`<${JSON.stringify(playback)}>`);
  close();
});
</script>"""


@pytest.fixture(scope="module")
def output_directory(tiny_model_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("killed")
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, tiny_model_path], cwd=directory, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline()
        process.kill()
    return directory


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_video_file_loses_under_one_second_when_killed(suffix, output_directory):
    with av.open(str(output_directory / f"killed.{suffix}")) as video:
        times = [frame.time for frame in video.decode()]
    assert len(times) > 30 * (SECONDS - 1)
    assert times == pytest.approx(np.arange(len(times)) / 30, abs=0.002)


def test_masks_and_object_lines_are_complete_when_killed(output_directory):
    frames = [json.loads(line)["frame"] for line in (output_directory / "objects.jsonl").read_text().splitlines()]
    shapes = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED).shape for path in (output_directory / "masks").glob("0*.png")]
    assert min(len(frames), len(shapes)) > 30 * (SECONDS - 1)
    assert (frames, set(shapes)) == (list(range(len(frames))), {(49, 65)})


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_plays_and_seeks_complete_and_killed_videos(output_directory, tiny_model_path, tmp_path):
    frames = (Frame(np.full((721, 65, 3), COLOUR, np.uint8), None, timestamp=n / 10) for n in range(10 * SECONDS))
    sinks = [VideoFile(output_directory / f"complete.{suffix}", frame_period=0.1) for suffix in SUFFIXES]
    *_, last = SaliencyStream(frames, tiny_model_path, sinks=sinks)
    names = [f"{kind}.{suffix}" for kind in ("complete", "killed") for suffix in SUFFIXES]
    (output_directory / "page.html").write_text(PAGE.replace("NAMES", json.dumps(names)))
    options = "headless no-sandbox disable-gpu disable-background-networking allow-file-access-from-files"
    options = [
        *options.split(),
        "enable-logging=stderr",
        "host-resolver-rules=MAP * ~NOTFOUND",
        f"user-data-dir={tmp_path}",
    ]
    command = ["chromium", *(f"--{option}" for option in options), (output_directory / "page.html").as_uri()]
    log = subprocess.run(command, capture_output=True, text=True, timeout=90).stderr
    for name, playback in zip(names, json.loads(re.search(r'CONSOLE.*"<(.*)>"', log)[1]), strict=True):
        assert playback["seekTime"] == pytest.approx(2.2), name
        if name.startswith("complete"):
            assert (playback["duration"], playback["end"], playback["height"]) == pytest.approx(
                (SECONDS, SECONDS, 722), abs=0.01
            )
            assert playback["colour"] == pytest.approx(last.overlay[20, 20].tolist(), abs=6)
        else:
            assert SECONDS - 1 < playback["end"] <= SECONDS
            assert playback["duration"] == (None if name.endswith("mkv") else playback["end"])
