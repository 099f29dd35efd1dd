"""`rgbd-saliency calibrate`"""

import itertools
import json
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Option

from ..support.console import print_message, print_output, track_progress
from ..support.file_registry import FileRegistry, validate_output_path
from ..support.files import create_unique_file, reject_existing_path, write_atomically
from .messages import print_notice
from .options import Overwrite
from .sources import SourceOptions

if TYPE_CHECKING:
    import numpy as np

    from ..calibration import Board, BoardViews, Intrinsics, Rig
    from ..stream import Frame, Source

SUMMARY = (
    "Show, check and correct a calibration. Nothing here writes to a camera: "
    "for that, use the self-calibration of the RealSense Viewer."
)

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The calibration file to write.")]
Frames = Annotated[int, Option(min=1, max=300, help="How many frames to read.")]
Picture = Annotated[Path | None, Option(metavar="FILE", help="A PNG. By default, a new file in this directory.")]
Squares = Annotated[str, Option(metavar="COLUMNSxROWS", help="The board's number of squares.")]
SquareSize = Annotated[float, Option(help="The side of one square, in millimetres.")]


def show(source_options: SourceOptions, as_json: AsJson = False) -> None:
    """Print a source's intrinsics, distortion, extrinsics, depth scale and fields of view."""
    from ..calibration.description import describe_geometry
    from ..calibration.files import serialise_calibration
    from ..stream.sources.factory import read_geometry

    geometry, depth_scale = read_geometry(_open_source(source_options), bool(source_options.filter))
    fields = serialise_calibration(geometry, depth_scale)
    print_output(json.dumps(fields, indent=2) if as_json else describe_geometry(geometry, depth_scale))


def export(
    source_options: SourceOptions, output: Output = Path("calibration.json"), overwrite: Overwrite = False
) -> None:
    """Write a source's calibration to a file that --calibration reads."""
    from ..stream.sources.factory import read_geometry

    reject_existing_path(output, overwrite)
    geometry, depth_scale = read_geometry(_open_source(source_options, output), bool(source_options.filter))
    _save_calibration(output, geometry, depth_scale, overwrite)


def check(
    source_options: SourceOptions,
    frames: Frames = 30,
    picture: Picture = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Measure how far depth edges are from colour edges. It needs no target."""
    from ..calibration.targetless.check import FORMAT_VERSION, check_alignment, draw_check

    _validate_picture_path(picture, overwrite)
    captured = _read_frames(_open_source(source_options, picture=picture), frames)
    result = check_alignment(captured)
    path = _save_image(picture, "calibration-check.png", draw_check(captured, result))
    print_output(json.dumps({"version": FORMAT_VERSION, **asdict(result), "picture": str(path)}) if as_json else result)


def refine(
    source_options: SourceOptions,
    frames: Frames = 30,
    output: Output = Path("calibration-refined.json"),
    overwrite: Overwrite = False,
) -> None:
    """Correct the rotation from the edges of ordinary frames, into a new file."""
    from ..calibration.frames import find_frame_depth_scale
    from ..calibration.targetless.check import refine_rotation

    reject_existing_path(output, overwrite)
    captured = _read_frames(_open_source(source_options, output), frames)
    rig, result = refine_rotation(captured)
    angles = ", ".join(f"{angle:.2f}" for angle in result.turn_deg or ())
    print_output(f"Rotated the depth camera by {angles} degrees about x, y and z.")
    print_output(f"That moves its edges by {result.offset_px:.1f} px (+/- {result.uncertainty_px:.1f}).")
    _save_calibration(output, rig, find_frame_depth_scale(captured), overwrite)


def board(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .pdf or .png file.")] = Path("board.pdf"),
    squares: Squares = "9x6",
    square_mm: SquareSize = 28.0,
    paper: Literal["a4", "letter", "a3", "a2"] = "a4",
    overwrite: Overwrite = False,
) -> None:
    """Write a ChArUco board to print at its true size."""
    from ..calibration.charuco.board import render_pdf, render_png

    render = {".pdf": render_pdf, ".png": render_png}.get(output.suffix.lower())
    if render is None:
        raise BadParameter("The suffix must be .pdf or .png.", param_hint="--output")
    validate_output_path(output)
    reject_existing_path(output, overwrite)
    write_atomically(output, render(_parse_board(squares, square_mm), paper))
    print_message(f"Wrote {output}. Print it at 100%, mount it flat, and check that a square is {square_mm:g} mm.")


def solve(
    source_options: SourceOptions,
    squares: Squares = "9x6",
    square_mm: SquareSize = 28.0,
    views: Annotated[int, Option(min=8, max=100, help="How many distinct views to take from a camera.")] = 20,
    frames: Annotated[int | None, Option(min=1, help="The maximum number of frames to read.")] = None,
    output: Output = Path("calibration-solved.json"),
    picture: Picture = None,
    overwrite: Overwrite = False,
) -> None:
    """Estimate colour intrinsics and depth-to-colour extrinsics from views of the board."""
    from ..calibration import BoardViews, solve_rig
    from ..calibration.description import describe_geometry
    from ..calibration.frames import find_frame_depth_scale

    reject_existing_path(output, overwrite)
    _validate_picture_path(picture, overwrite)
    pattern, source = _parse_board(squares, square_mm), _open_source(source_options, output, picture)
    collected = BoardViews(pattern, only_still=source.live)
    with closing(source.frames()) as source_frames:
        frame_iterator = itertools.islice(source_frames, frames)
        if source.live:
            _collect_live_views(collected, source, frame_iterator, views)
        else:
            for frame in track_progress(frame_iterator, "Frames", frames or source.length):
                collected.add(frame)
    if collected.views:
        _save_image(picture, "calibration-coverage.png", collected.draw_coverage())
    solution = solve_rig(collected)
    _save_calibration(output, solution.geometry, find_frame_depth_scale([collected.last_frame]), overwrite)
    print_output(f"{solution}\n{describe_geometry(solution.geometry, None)}")


COMMANDS = show, export, check, refine, board, solve


def _open_source(options: SourceOptions, output: Path | None = None, picture: Path | None = None) -> "Source":
    if len(options.camera or []) > 1:
        raise BadParameter("Calibrate one camera at a time.", param_hint="--camera")
    (source,) = options.open()
    files = FileRegistry()
    files.add_inputs(source.input_files, source.would_read)
    files.add_output(output, "--output")
    files.add_output(picture, "--picture")
    for notice in source.notices:
        print_notice(notice)
    return source


def _read_frames(source: "Source", count: int) -> list["Frame"]:
    with closing(source.frames()) as frame_iterator:
        return list(itertools.islice(frame_iterator, count))


def _collect_live_views(collected: "BoardViews", source: "Source", frames: Iterator["Frame"], view_count: int) -> None:
    """Collects views and shows their coverage, until there are `view_count` or the user interrupts it."""
    from ..calibration.charuco.solve import POSES_HINT
    from ..stream.sinks import Window, has_display

    print_message(f"{POSES_HINT} Keep each pose still. Ctrl-C solves with the views so far.")
    window = Window().for_source(source, None) if has_display() else None
    with suppress(KeyboardInterrupt), closing(window) if window else nullcontext():
        for frame in frames:
            previous_count = len(collected.views)
            collected.add(frame)
            if (count := len(collected.views)) > previous_count:
                print_message(f"View {count} of {view_count}: {collected.coverage:.0%} of the image is covered.")
            if window:
                window.show(source.name, frame.index or 0, collected.draw_coverage)
            if count >= view_count or (window and window.finished):
                return


def _parse_board(squares: str, square_mm: float) -> "Board":
    from ..calibration.charuco.board import Board

    columns, _, rows = squares.lower().partition("x")
    if not (columns.isdecimal() and rows.isdecimal()):
        raise BadParameter("Expected COLUMNSxROWS, such as 9x6.", param_hint="--squares")
    return Board(int(columns), int(rows), square_mm)


def _validate_picture_path(path: Path | None, overwrite: bool) -> None:
    if path is not None:
        if path.suffix.lower() != ".png":
            raise BadParameter("The suffix must be .png.", param_hint="--picture")
        reject_existing_path(path, overwrite)


def _save_image(path: Path | None, default_name: str, image: "np.ndarray") -> Path:
    from ..stream.sinks.file_sink import write_png

    write_png(path := path or create_unique_file(Path(default_name)), image)
    print_message(f"Wrote the image {path}")
    return path


def _save_calibration(path: Path, geometry: "Rig | Intrinsics", depth_scale: float | None, overwrite: bool) -> None:
    from ..calibration.files import write_calibration

    write_calibration(path, geometry, depth_scale, overwrite)
    print_message(f"Wrote {path}. Use it with --calibration.")
