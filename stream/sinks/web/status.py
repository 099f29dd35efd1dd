"""The state that the view keeps of its stream, and the status report that is built from it."""

import math
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ....support.errors import InputError, SaliencyError
from ...look import COLOUR_MAPS, STYLES, Look
from ...result import Result
from ...sources import State
from ...stats import LatencyHistogram, Summary
from ..base import StreamHandle
from ..file_sink import FileSink

VERSION = 2
RECENT_FRAMES = 256
RECENT_SECONDS = 1.0
MIN_HEALTH_TIMEOUT_SECONDS = 2.0
HEALTH_TIMEOUT_PERIODS = 3  # for a slower source
SETTINGS = ("style", "threshold", "opacity", "colour_map")
# The settings that have an effect in each style. The threshold always has, as it decides what is an object.
STYLE_SETTINGS = dict.fromkeys(STYLES, ("threshold", "opacity")) | {
    "heat": ("threshold", "opacity", "colour_map"),
    "panel": ("threshold", "colour_map"),
}


class CameraState:
    """One source's latest result, and its timings."""

    def __init__(self, name: str) -> None:
        self.name = sanitise_text(name)
        self.latest: Result | None = None
        self.revision = 0  # counts the changes to `latest`
        self.has_stopped = False  # its source has ended or failed
        self.recent: deque[tuple[float, dict[str, float]]] = deque(maxlen=RECENT_FRAMES)  # time and stages
        self.stage_seconds: dict[str, float] = defaultdict(float)
        self.latencies = LatencyHistogram()
        self.encoded_count = 0
        self.on_update: Callable[[], object] | None = None  # set only while a viewer is waiting

    def add_result(self, result: Result) -> None:
        stages = result.stages
        self.recent.append((time.monotonic(), stages))
        for stage, seconds in stages.items():
            self.stage_seconds[stage] += seconds
        self.latencies.add(result.latency)
        self.publish_result(result)

    def publish_result(self, result: Result) -> None:
        self.latest = result
        self.revision += 1
        if callback := self.on_update:
            self.on_update = None
            callback()


@dataclass
class EndedStream:
    """The attributes of a closed stream that the view reads. The stream itself may be garbage-collected."""

    states: dict[str, State]
    errors: dict[str, BaseException]
    summaries: dict[str, Summary]
    engine: str
    look: Look


class WebState:
    """The server starts before the stream, which may take minutes to build an engine."""

    def __init__(self) -> None:
        self.stream: StreamHandle | EndedStream | None = None
        self.cameras: dict[str, CameraState] = {}
        self.run_id = secrets.token_hex(8)
        self.initial_look: Look | None = None
        self.writes_files = False
        self.error: str | None = None  # of the run, once it has ended
        self.max_frame_period = 0.0  # of the sources, in seconds

    @property
    def has_ended(self) -> bool:
        return isinstance(self.stream, EndedStream)

    def is_healthy(self) -> bool:
        """Whether every source is still running, and has delivered a result recently."""
        deadline = time.monotonic() - max(MIN_HEALTH_TIMEOUT_SECONDS, HEALTH_TIMEOUT_PERIODS * self.max_frame_period)
        return bool(self.cameras) and all(
            camera.recent and camera.recent[-1][0] > deadline and not camera.has_stopped
            for camera in self.cameras.values()
        )

    def attach(self, stream: StreamHandle) -> None:
        if self.cameras:
            raise InputError("This WebView already belongs to a stream. Create a new one for each stream.")
        self.cameras = {name: CameraState(name) for name in stream.states}
        self.writes_files = any(isinstance(sink, FileSink) for sink in stream.sinks)
        self.initial_look, self.stream = stream.look, stream

    def add_result(self, result: Result) -> None:
        if result.camera not in self.cameras:  # a single camera that connects late is renamed to its serial
            (camera,) = self.cameras.values()
            camera.name, self.cameras = sanitise_text(result.camera), {result.camera: camera}
        self.cameras[result.camera].add_result(result)

    def update_states(self, states: dict[str, State]) -> None:
        for camera, state in zip(self.cameras.values(), states.values(), strict=True):
            if state in (State.ENDED, State.FAILED) and not camera.has_stopped:
                camera.has_stopped = True
                if camera.latest:
                    camera.publish_result(camera.latest)  # again, as a last frame is sent at full size
        self.redraw_last_frames()

    def redraw_last_frames(self) -> None:
        """A stopped source has no next frame to show a new look on."""
        for camera in self.cameras.values():
            if camera.has_stopped and camera.latest and self.stream and camera.latest.look is not self.stream.look:
                camera.publish_result(camera.latest.apply_look(self.stream.look))

    def detach(self) -> None:
        """Keeps the final state of the stream."""
        if (stream := self.stream) is None or self.has_ended:
            return
        with suppress(ReferenceError):  # the garbage collector is closing the stream
            errors = stream.errors
            states = {name: State.FAILED if name in errors else State.ENDED for name in stream.states}
            messages = (f"{sanitise_text(name)} failed: {format_error(error)}" for name, error in errors.items())
            self.error = " ".join(messages) or None
            self.stream = EndedStream(states, errors, stream.summaries, stream.engine, stream.look)
            self.update_states(states)


def format_error(error: BaseException) -> str:
    """Except for a SaliencyError, the message may be empty, or meaningless without the type."""
    prefix = "" if isinstance(error, SaliencyError) else f"{type(error).__name__}: "
    return sanitise_text(f"{prefix}{error}".removesuffix(": "))


def sanitise_text(value: object) -> str:
    """A file's name need not be valid Unicode."""
    return str(value).encode(errors="replace").decode()


def build_status(state: WebState, viewer_count: int) -> dict[str, Any]:
    status = {
        "version": VERSION,
        "run_id": state.run_id,
        "viewers": viewer_count,
        "styles": STYLES,
        "style_settings": STYLE_SETTINGS,
        "colour_maps": COLOUR_MAPS,
        "ended": state.has_ended,
        "error": state.error,
    }
    if (stream := state.stream) is None or state.initial_look is None:
        return status | dict.fromkeys(("engine", "look", "initial_look", "writes_files")) | {"cameras": []}
    states, errors, summaries = stream.states, stream.errors, stream.summaries.values()
    cameras = [
        {
            "name": camera.name,
            "state": str(source_state),
            "error": format_error(errors[name]) if name in errors else None,
            "summary": sanitise_text(summary) if camera.has_stopped else None,
            **_describe_totals(summary),
            **_describe_recent_frames(camera),
        }
        for camera, (name, source_state), summary in zip(state.cameras.values(), states.items(), summaries, strict=True)
    ]
    return status | {
        "engine": str(stream.engine),
        "look": describe_look(stream.look),
        "initial_look": describe_look(state.initial_look),
        "writes_files": state.writes_files,
        "cameras": cameras,
    }


def describe_look(look: Look) -> dict[str, Any]:
    return {
        "style": look.style,
        "threshold": float(look.threshold),
        "opacity": None if look.opacity is None else float(look.opacity),
        "strength": float(look.strength),
        "colour_map": look.colour_map,
    }


def _describe_totals(summary: Summary) -> dict[str, Any]:
    percentiles = {"p50": summary.p50_ms, "p95": summary.p95_ms, "p99": summary.p99_ms}
    return {
        "frames": summary.frames,
        "drops": summary.drops,
        "without_depth": summary.without_depth,
        "reconnections": summary.reconnections,
        "latency_ms": {name: None if math.isnan(value) else round(value, 3) for name, value in percentiles.items()},
    }


def _describe_recent_frames(camera: CameraState) -> dict[str, Any]:
    timings, now = camera.recent.copy(), time.monotonic()
    recent = [(timestamp, stages) for timestamp, stages in timings if now - timestamp < RECENT_SECONDS]
    seconds: Counter[str] = Counter()
    for _, stages in recent:
        seconds.update(stages)
    span = recent[-1][0] - recent[0][0] if recent else 0
    return {
        "age_s": round(now - timings[-1][0], 3) if timings else None,
        "frames_per_second": round((len(recent) - 1) / span, 1) if span else len(recent) / RECENT_SECONDS,
        "stages_ms": {stage: round(1000 * total / len(recent), 3) for stage, total in seconds.items()},
    }
