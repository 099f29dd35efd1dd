"""A stream with a browser view, and plain clients of it."""

import http.client
import itertools
import json
import threading
from contextlib import ExitStack, closing, suppress

import numpy as np
import websocket
from prometheus_client.parser import text_string_to_metric_families

from helpers.waiting import wait_until
from rgbd_saliency.stream import Frame, Intrinsics, SaliencyError, SaliencyStream, Source
from rgbd_saliency.stream.sinks import WebView

AWKWARD_NAME = '<img src=x> "a\\b"\r\nX-Evil: ../é?&#'


class RedSquare(Source):
    """A live camera. To the tiny model its sample object is the middle half of each side, 1 m away."""

    live = True

    def __init__(self, name="front", size=(128, 96), max_noise=0):
        self.name, self.failure = name, None
        self.is_streaming, self._interrupted = threading.Event(), threading.Event()
        self.is_streaming.set()
        width, height = size
        frame = create_frame((width // 4, height // 4, -width // 4, -height // 4), size=size)
        noise = np.random.default_rng(0).integers(0, max_noise + 1, (height, width))
        frame.rgb[..., 1] = np.where(frame.rgb[..., 0], 0, noise)
        self._pair, self._intrinsics = (frame.rgb, frame.depth), frame.intrinsics

    def frames(self):
        while not self._interrupted.wait(self.frame_period):
            if self.failure:
                raise self.failure
            if self.is_streaming.is_set():
                yield Frame(*self._pair, intrinsics=self._intrinsics)

    def interrupt(self):
        self._interrupted.set()


class Replay(Source):
    """A recording of `frames`. Then it raises `failure`, if there is sample."""

    name = "replay"

    def __init__(self, frames, failure=None):
        self._frames, self._failure = frames, failure

    def frames(self):
        yield from self._frames
        if self._failure:
            raise self._failure


def create_frame(*boxes, size=(128, 96), **fields):
    """To the tiny model, each of `boxes` is an object 1 m away. `fields` replace those of the Frame."""
    width, height = size
    rgb, depth = np.zeros((height, width, 3), np.uint8), np.full((height, width), 3000, np.uint16)
    for x0, y0, x1, y1 in boxes:
        rgb[y0:y1, x0:x1], depth[y0:y1, x0:x1] = (255, 0, 0), 1000
    intrinsics = Intrinsics(width, height, width, width, width / 2, height / 2)
    return Frame(**{"rgb": rgb, "depth": depth, "intrinsics": intrinsics} | fields)


class ServedStream(ExitStack):
    """Runs a stream on a thread. Without sources, it is a view whose model is still loading."""

    def __init__(self, model, *sources, port=0, **options):
        super().__init__()
        self.view, self._model = WebView(port=port, **options), model
        self.callback(self.view.close)
        if sources:
            self.start_stream(*sources)

    def run_replay(self, source, **options):
        """Runs `source` to its end, and keeps the view serving afterwards."""
        self.enter_context(self.view.keep_serving())
        self.callback(setattr, self.view, "finished", True)  # as Ctrl-C does
        with suppress(SaliencyError):
            SaliencyStream(source, self._model, "cpu", outputs=(), sinks=[self.view], **options).run()

    def start_stream(self, *sources, sinks=(), **options):
        self.stream = SaliencyStream(
            list(sources), self._model, "cpu", outputs=(), sinks=[self.view, *sinks], **options
        )
        stop_event = threading.Event()

        def read_results():
            with self.stream:
                while not (stop_event.is_set() or self.stream.ended):
                    self.stream.read(0.02)

        reader = threading.Thread(target=read_results)
        reader.start()
        self.callback(reader.join)
        self.callback(stop_event.set)
        named_sources = zip(self.stream.states, sources, strict=True)
        names = [name for name, source in named_sources if not source.live or source.is_streaming.is_set()]
        wait_until(lambda: all(self.stream.summaries[name].frames for name in names))

    def wait_for_frames(self, count):
        expected_count = self.stream.summary.frames + count
        wait_until(lambda: self.stream.summary.frames >= expected_count)

    def send_request(self, path, body=None, headers=None):
        """The response, with its `body` read. A request with a body is a POST."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.view.port, timeout=30)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def get_status(self):
        return json.loads(
            self.send_request("/status").body, parse_constant=int
        )  # NaN is not JSON, and `int` rejects it

    def get_samples(self, name):
        families = text_string_to_metric_families(self.send_request("/metrics").body.decode())
        return [sample for family in families for sample in family.samples if sample.name == f"rgbd_saliency_{name}"]

    def count_encoded_previews(self):
        return sum(sample.value for sample in self.get_samples("encoded_pictures_total"))

    def connect_viewer(self, query="", **options):
        viewer = Viewer()
        self.callback(viewer.shutdown)
        viewer.connect(f"ws://127.0.0.1:{self.view.port}/live{query}", timeout=30, **options)
        return viewer


class Viewer(websocket.WebSocket):
    """It reads only on request, so otherwise it is a stalled viewer."""

    def send_preview_request(self, camera=0, height=10_000):
        self.send(json.dumps({"camera": camera, "height": height}))

    def request_preview(self, **options):
        """Requests a preview, and returns its header and its JPEG."""
        self.send_preview_request(**options)
        message = self._read_until(websocket.ABNF.OPCODE_BINARY)
        end = 4 + int.from_bytes(message[:4], "big")
        return json.loads(message[4:end]), message[end:]

    def read_close_frame(self):
        message = self._read_until(websocket.ABNF.OPCODE_CLOSE)
        return int.from_bytes(message[:2], "big"), message[2:].decode()

    def _read_until(self, opcode):
        frames = itertools.islice(iter(self.recv_frame, None), 120)  # half a minute of status
        return next(frame.data for frame in frames if frame.opcode == opcode)
