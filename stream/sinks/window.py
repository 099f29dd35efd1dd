"""The live window: the keys, the status overlay and the sink."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np

from ...support.drawing import WHITE, draw_caption, draw_label
from ...support.errors import SaliencyError
from ..look import COLOUR_MAPS, STYLES, Look
from ..objects import SalientObject
from ..objects.overlay import draw_target
from ..result import Result
from ..sources import Source, State
from ..stats import LatencyHistogram
from .base import Sink, StreamHandle
from .display import diagnose_window, has_display
from .window_target import find_next_object, find_object_at, follow_object

TITLE = "rgbd-saliency"
QUIT_KEYS = {ord("q"), ord("Q"), 27}
PAUSE_KEY = ord(" ")
STEP_KEYS = {ord("n"), ord("N"), ord(".")}
READOUT_KEYS = {ord("i"), ord("I")}
FOLLOW_KEYS = {ord("f"), ord("F")}
RELEASE_KEYS = {ord("r"), ord("R")}
KEY_INCREMENT = 0.05  # of the threshold or the opacity
CAPTIONS = {
    State.STALLED: "The camera has stalled.",
    State.RECONNECTING: "The camera is lost. Reconnecting.",
    State.FAILED: "The camera has failed.",
}
MIN_FRAME_SECONDS = 1 / 120
STATISTICS_SECONDS = 0.5  # faster updates would be unreadable
NOTICE_SECONDS = 2.0  # how long the settings are displayed after a change
NOTICE_BOTTOM = 0.94  # of the height, which is above the statistics and the target's caption
CANNOT_FOLLOW = "Following needs a sequence."
COMPILING_NOTICE = "Compiling the kernels for objects."
MIN_OPEN_SECONDS = 2.0  # or a recording of a few frames would close before it is seen
MAX_LABEL_COUNT = 8

Renderer = Callable[[], np.ndarray]  # returns a new RGB image, and is called only if that is displayed


def apply_key(look: Look, key: str) -> Look:
    """Returns `look` itself if `key` has no binding."""
    if key in map(str, range(1, len(STYLES) + 1)):
        return replace(look, style=STYLES[int(key) - 1], opacity=None)
    if key in ("[", "]"):
        return replace(look, threshold=_step_value(look.threshold, key == "]", KEY_INCREMENT, 1 - KEY_INCREMENT))
    if key in ("-", "+", "="):
        return replace(look, opacity=_step_value(look.strength, key != "-", 0, 1))
    if key in ("c", "C"):
        return replace(look, colour_map=COLOUR_MAPS[(COLOUR_MAPS.index(look.colour_map) + 1) % len(COLOUR_MAPS)])
    return look


def _step_value(value: float, is_increase: bool, minimum: float, maximum: float) -> float:
    return round(min(max(value + (KEY_INCREMENT if is_increase else -KEY_INCREMENT), minimum), maximum), 2)


class StatusOverlay:
    """Object distances, and one source's recent rate and latency, which the stream's cumulative summary would hide."""

    def __init__(self) -> None:
        self._latencies, self._statistics = LatencyHistogram(), ""
        self._interval_start: float | None = None

    def add_result(self, result: Result, stream: StreamHandle | None) -> None:
        now = time.perf_counter()
        if self._interval_start is None:
            self._interval_start = now
            return
        self._latencies.add(result.latency)
        if (seconds := now - self._interval_start) >= STATISTICS_SECONDS:
            (median_ms,) = self._latencies.compute_percentiles_ms(50)
            drop_count = sum(stream.summaries[result.camera].drops.values()) if stream is not None else 0
            self._statistics = f"{self._latencies.count / seconds:.0f} fps   {median_ms:.1f} ms   {drop_count} dropped"
            self._latencies, self._interval_start = LatencyHistogram(), now

    def draw(self, image: np.ndarray, objects: list[SalientObject], notice: str, has_ids: bool = False) -> None:
        """With `has_ids`, the overlay has a tag at the top of each object."""
        for salient_object in objects[:MAX_LABEL_COUNT]:
            if metres := salient_object.distance_m or salient_object.depth_m:
                left, top, right, bottom = salient_object.box
                draw_label(image, f"{metres:.2f} m", (left + right) // 2, bottom if has_ids else top)
        for text, bottom in ((self._statistics, len(image)), (notice, round(NOTICE_BOTTOM * len(image)))):
            if text:
                draw_label(image, text, 0, bottom)


class Window(Sink):
    """Shows each source's overlay, at up to 120 fps, until q or Esc is pressed or a window is closed.

    Space pauses and n steps. A file waits meanwhile; a camera keeps streaming. A click on an object follows
    it, f follows the next one, and r or a click on the background releases the target. Other keys change the look.

    Args:
        readout: Whether to start with the rate, latency, drops and distances shown. The i key toggles them.

    Raises:
        SaliencyError: There is no display, or OpenCV cannot open a window.
    """

    name = "the window"
    in_background = False  # windows belong to the main thread

    def __init__(self, readout: bool = True) -> None:
        if not has_display():
            raise SaliencyError("There is no display for a window. Set DISPLAY, or write `video` or `masks` instead.")
        if diagnosis := diagnose_window():
            raise SaliencyError(" ".join(diagnosis))
        self.outputs = ("overlay",)
        self.prefers_objects = readout  # the readout shows every frame's objects
        self._panes: dict[str, _Pane] = {}
        self._overlays: dict[str, StatusOverlay] = defaultdict(StatusOverlay)
        self._stream: StreamHandle | None = None
        self._shows_readout = readout
        self._has_several_sources = self._is_live = self._is_paused = False
        self._opened_at, self._notice, self._notice_expiry = 0.0, "", -math.inf
        self._displayed_results: dict[str, Result] = {}
        self._clicked_camera: str | None = None  # the f key applies to it

    def for_source(self, source: Source, tag: str | None) -> "Window":
        self._has_several_sources, self._is_live = tag is not None, self._is_live or source.live
        return self

    def attach(self, stream: StreamHandle) -> None:
        self._stream = stream

    def write(self, result: Result) -> None:
        self._overlays[result.camera].add_result(result, self._stream)
        self.show(result.camera, result.frame, lambda: self._render_result(result))

    def show(self, camera: str, frame_index: int, render: Renderer) -> None:
        """Displays the RGB image of `render()` in the window of `camera`. It blocks while a file is paused."""
        if camera not in self._panes:
            self._panes[camera] = _Pane(
                f"{TITLE} {camera}" if self._has_several_sources else TITLE, frame_index, render
            )
            self._opened_at = time.perf_counter()
        pane = self._panes[camera]
        self._wait_while_paused(pane)
        if pane.may_step or (not self._is_paused and time.perf_counter() - pane.shown_at >= MIN_FRAME_SECONDS):
            pane.set_frame(frame_index, render)
            self._handle_events(1)
            self._wait_while_paused(pane)

    def update_states(self, states: dict[str, State]) -> None:
        if self._panes:
            for camera, pane in self._panes.items():
                pane.state = states[camera]  # a stale image must not appear live
            self._handle_events(1)

    def close(self) -> None:
        while self._panes and not self.finished and time.perf_counter() - self._opened_at < MIN_OPEN_SECONDS:
            self._handle_events(20)
        while self._panes:
            with suppress(cv2.error):
                cv2.destroyWindow(self._panes.popitem()[1].title)
        self._displayed_results.clear()

    def _render_result(self, result: Result) -> np.ndarray:
        look = result.look
        with suppress(ReferenceError):  # an unreferenced stream is collected before its window closes
            look = look if self._stream is None else self._stream.look
        self._displayed_results[result.camera], has_ids = result, look.style == "objects"
        # The objects style is drawn again, because a click may have changed the target.
        image = np.array(result.picture) if result.look is look and not has_ids else result.draw_picture(look)
        if not has_ids and result.target:
            colour_pane = image[:, : result.saliency.shape[1]]
            draw_target(colour_pane, result.target, result.objects, result.intrinsics, result.camera_pose)
        if self._shows_readout:
            notice = self._notice if time.perf_counter() < self._notice_expiry else ""
            objects, notice = ([], COMPILING_NOTICE) if self._lacks_objects(result) else (result.objects, notice)
            self._overlays[result.camera].draw(image, objects, notice, has_ids)
        return image

    def _lacks_objects(self, result: Result) -> bool:
        """Whether the stream omitted them because their kernels are still compiling."""
        return self.prefers_objects and self._is_live and "objects" not in result.stages

    def _show_notice(self, text: str) -> None:
        self._notice, self._notice_expiry = text, time.perf_counter() + NOTICE_SECONDS

    def _follow_object(self, result: Result, salient_object: SalientObject | None) -> None:
        if self._stream is not None and not follow_object(self._stream, result, salient_object):
            self._show_notice(CANNOT_FOLLOW)
        self._panes[result.camera].drawn_caption = None

    def _handle_target_input(self, key: int) -> None:
        for camera, result in self._displayed_results.items():
            pane = self._panes[camera]
            if self._lacks_objects(result):
                pane.click = None
                continue
            if click := pane.click:
                pane.click, self._clicked_camera = None, camera
                self._follow_object(result, find_object_at(result, *click))
            has_focus = camera == (self._clicked_camera or next(iter(self._panes)))
            if key in RELEASE_KEYS:
                self._follow_object(result, None)
            elif key in FOLLOW_KEYS and has_focus and (salient_object := find_next_object(result)):
                self._follow_object(result, salient_object)

    def _wait_while_paused(self, pane: "_Pane") -> None:
        while self._is_paused and not (self._is_live or self.finished or pane.may_step):
            self._handle_events(20)

    def _handle_events(self, timeout_ms: int) -> None:
        panes = self._panes.values()
        try:
            for pane in panes:
                pane.draw(self._is_paused)
            key = cv2.waitKey(timeout_ms)
            is_closed = any(cv2.getWindowProperty(pane.title, cv2.WND_PROP_AUTOSIZE) < 0 for pane in panes)
        except cv2.error:  # the user closed the last window
            key, is_closed = -1, True
        self.finished = self.finished or is_closed or key in QUIT_KEYS
        self._handle_target_input(key)
        if key == PAUSE_KEY or key in STEP_KEYS:
            for pane in panes:
                pane.may_step = self._is_paused and key in STEP_KEYS
            self._is_paused = key in STEP_KEYS or not self._is_paused
        elif key > 0 and self._stream is not None:
            self._shows_readout ^= key in READOUT_KEYS
            with suppress(ReferenceError):
                if (look := apply_key(self._stream.look, chr(key))) is not self._stream.look:
                    self._stream.look = look
                    self._show_notice(f"{look.style}, opacity {look.strength:.2f}, threshold {look.threshold:.2f}")
            for pane in panes:
                pane.drawn_caption = None


class _Pane:
    """One source's window."""

    def __init__(self, title: str, frame_index: int, render: Renderer) -> None:
        cv2.namedWindow(title, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
        cv2.setMouseCallback(title, self._record_click)
        self.click: tuple[int, int] | None = None  # OpenCV reports image pixels, at any window size
        self.title, self.state, self.shown_at = title, State.STREAMING, -math.inf
        self.may_step = False  # whether it accepts one more frame while paused
        self.drawn_caption: str | None = None  # None forces a redraw
        self._frame_index, self._render, self._size = frame_index, render, (0, 0)

    def _record_click(self, event: int, x: int, y: int, *_: object) -> None:
        if event in (cv2.EVENT_LBUTTONDOWN, cv2.EVENT_LBUTTONDBLCLK):
            self.click = x, y

    def set_frame(self, frame_index: int, render: Renderer) -> None:
        self._frame_index, self._render, self.drawn_caption = frame_index, render, None
        self.state, self.shown_at, self.may_step = State.STREAMING, time.perf_counter(), False

    def draw(self, is_paused: bool) -> None:
        pause_caption = f"Paused at frame {self._frame_index}. Space plays, n steps."
        caption = pause_caption if is_paused else CAPTIONS.get(self.state, "")
        if caption == self.drawn_caption:
            return
        self.drawn_caption, image = caption, cv2.cvtColor(self._render(), cv2.COLOR_RGB2BGR)
        height, width = image.shape[:2]
        if self._size != (height, width):
            self._size, scale = (height, width), min(1.0, 1280 / width, 800 / height)
            cv2.resizeWindow(self.title, round(width * scale), round(height * scale))
        if caption:
            draw_caption(image, (caption, WHITE))
        cv2.imshow(self.title, image)
