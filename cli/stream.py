"""`rgbd-saliency stream`, which is also `run_stream.py`."""

import gc
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from ..support.console import print_message, show_spinner, track_progress
from ..support.defaults import DEFAULT_MODEL, MAX_SLOTS, MAX_SMOOTH_SECONDS, SLOTS, SMOOTH_SECONDS
from ..support.errors import SaliencyError
from .config import Config
from .looks import LookOptions
from .messages import print_notice
from .objects import ObjectOptions
from .options import Engine, Model, Overwrite, Precision, Version
from .signals import STOP, exit_immediately
from .sources import SourceOptions
from .video import VideoOptions

if TYPE_CHECKING:
    from ..stream import SaliencyStream

HEADLESS_DEMO_FRAMES = 90


def stream(
    source_options: SourceOptions,
    look_options: LookOptions,
    object_options: ObjectOptions,
    video_options: VideoOptions,
    model: Model = DEFAULT_MODEL,
    engine: Engine = "auto",
    precision: Precision = "fp16",
    frames: Annotated[int | None, Option(min=1, help="Stop after this many results of each source.")] = None,
    near: Annotated[float, Option(min=0, metavar="METRES", help="Ignore what is nearer, such as a robot's arm.")] = 0.0,
    far: Annotated[float | None, Option(min=0, metavar="METRES", help="Ignore what is farther.")] = None,
    smooth: Annotated[
        float | None,
        Option(
            min=0,
            max=MAX_SMOOTH_SECONDS,
            metavar="SECONDS",
            help=f"The mask's time constant in static regions. [{SMOOTH_SECONDS}, or 0 for images]",
        ),
    ] = None,
    guided: Annotated[bool, Option(help="Move the mask's outlines onto the colour image's edges.")] = True,
    show: Annotated[
        bool | None, Option(help="Open a window. By default one opens for a camera, or when nothing is written.")
    ] = None,
    serve: Annotated[bool, Option("--serve", help="Serve a live view with controls to browsers.")] = False,
    host: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="The address of --serve. A non-loopback address requires a token. [127.0.0.1]"),
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="The port of --serve; 0 selects a free port. [8080]")
    ] = None,
    masks: Annotated[Path | None, Option(metavar="DIR", help="Write one 8-bit PNG for each frame.")] = None,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Write the ROS 2 node's topics as .mcap. It needs no ROS.")
    ] = None,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Store raw colour, depth and calibration as a RealSense .db3.")
    ] = None,
    profile: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Time every stage, and write .html, .json or .trace.json. Repeatable.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    slots: Annotated[
        int, Option(min=1, max=MAX_SLOTS, help="How many frames of a source are in flight at once.")
    ] = SLOTS,
    pace: Annotated[
        bool | None,
        Option(help="Play at the recorded rate. By default, only for a live viewer.", rich_help_panel="Replay"),
    ] = None,
    config: Config = None,
    version: Version = False,
) -> None:
    """Show or save what stands out in a camera's view, a recording or an image directory."""
    if far is not None and not near < far:
        raise BadParameter("It must be greater than --near.", param_hint="--far")
    address: dict[str, Any] = {name: value for name, value in (("host", host), ("port", port)) if value is not None}
    if address and not serve:
        raise BadParameter("It requires --serve.", param_hint=f"--{next(iter(address))}")
    object_arguments = object_options.create_arguments()
    STOP.action = exit_immediately
    from .. import stream as api  # each attribute of these packages is imported when it is first read
    from ..stream import SaliencyStream, profiling
    from ..stream import sinks as outputs
    from ..stream.sinks.service import ServiceNotifier

    _resume_garbage_collection()
    for path in profile or []:
        profiling.validate_report_path(path, overwrite)
    look, sources = look_options.create_look(object_options.selects_objects), source_options.open()
    is_live = sources[0].live
    recorder = record and api.Recorder(record, overwrite)
    sinks = video_options.create_sinks(overwrite, sources[0].frame_period)
    if masks:
        sinks.append(outputs.MaskFolder(masks, overwrite))
    if results:
        from ..ros import ResultsBag

        sinks.append(ResultsBag(results, overwrite))
    sinks += object_options.create_sinks(overwrite)
    if show is None:
        show = not serve and (is_live or not (sinks or record)) and outputs.has_display()
    if show:
        sinks.append(outputs.Window())
    if view := outputs.WebView(**address) if serve else None:
        sinks.append(view)
        print_message(f"Watch it at {view.url}")
    if not (sinks or record):
        sinks.append(outputs.Snapshot())
        if set(source_options.camera or ()) == {"demo"}:
            frames = frames or HEADLESS_DEMO_FRAMES
    if notifier := ServiceNotifier.from_environment():
        sinks.append(notifier)

    with show_spinner("Loading"):
        result_stream = SaliencyStream(
            sources,
            model,
            engine,
            precision=precision,
            slots=slots,
            outputs=(),
            sinks=sinks,
            frames=frames,
            paced=not is_live and (show or serve or video_options.has_live_output if pace is None else pace),
            record=recorder,
            near=near,
            far=far,
            look=look,
            smooth=smooth,
            guided=guided,
            profile=bool(profile),
            **object_arguments,
        )
    result_stream.files.add_inputs([look_options.background_file, config])
    for path in profile or []:
        result_stream.files.check_output(path, f"the profile {path}")
    STOP.action = result_stream.stop  # an exception could be raised anywhere, even while files are being finished
    print_message(f"Engine: {result_stream.engine}")
    for notice in (notice for source in sources for notice in source.notices):
        print_notice(notice)
    frame_count = min(filter(None, (frames, sources[0].length)), default=None)
    key_help = "1 to 9 switch the style, a click follows an object, space pauses, n steps. q, Esc or " * show
    extent = f"{frame_count} frame{'s' * (frame_count > 1)} of " if frame_count and not is_live else ""
    print_message(f"Streaming {extent}{', '.join(result_stream.states)} through {model}. {key_help}Ctrl-C ends it.")
    with view.keep_serving() if view else nullcontext():
        try:
            with result_stream:
                for _ in track_progress(result_stream, "Frames", frame_count and frame_count * len(sources)):
                    pass
        finally:
            try:
                _print_report(result_stream)
            finally:  # the terminal may be gone
                for path in dict.fromkeys(profile or []):
                    assert result_stream.profile
                    result_stream.profile.save(path, overwrite)
                    print_message(f"Wrote the profile {path}")
        if result_stream.errors:
            raise SaliencyError(" ".join(f"{name} failed: {error}" for name, error in result_stream.errors.items()))


def _resume_garbage_collection() -> None:
    """`main` disabled it. What the imports created is permanent, so no collection need scan it, not even at exit."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _print_report(result_stream: "SaliencyStream") -> None:
    from ..stream.sinks.file_sink import FileSink

    has_several_sources = len(result_stream.sources) > 1
    for name, summary in result_stream.summaries.items():
        print_notice(f"{name}: {summary}" if has_several_sources else str(summary))
    for sink in result_stream.sinks:
        if isinstance(sink, FileSink) and (sink.path.is_file() or sink.path.is_dir()) and result_stream.summary.frames:
            print_message(f"Wrote {sink.name}")
    for recorder in result_stream.recorders:
        if recorder.frame_count:
            print_message(f"Wrote {recorder.frame_count} frames to {recorder.name}")
    if result_stream.profile:
        print_message(str(result_stream.profile))
