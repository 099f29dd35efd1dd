"""Objects' point clouds as PLY files."""

import logging
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from ...support.errors import SaliencyError
from ..objects import SalientObject
from ..result import Result
from .frame_folder import Encoder, FrameFolder, compute_checksum
from .object_lines import get_coordinate_frame

logger = logging.getLogger(__name__)

MARKER = b"ply\nformat binary_little_endian 1.0\ncomment rgbd-saliency cloud 1 "  # with its version
HEADER = """
comment id {id}
comment timestamp {timestamp:.6f}
comment coordinate_frame {coordinate_frame}
comment unit metre
element vertex {count}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
end_header
"""
VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])


class CloudFolder(FrameFolder):
    """One binary PLY file for each object that has depth readings, with its points in metres and their colours.

    A file is named after its frame, as a mask is, and the object's id: `000012-3.ply`.

    Args:
        directory: The output directory. With several sources, each gets a subdirectory.
        overwrite: Whether it may contain PLY files. The first result then removes unmodified clouds of earlier runs.

    Raises:
        SaliencyError: `directory` is a file, or contains PLY files without `overwrite`. The stream raises it for
            a frame that has metric depth but no intrinsics.
    """

    outputs = ("objects",)
    drop_cause = "clouds"
    suffix = ".ply"
    _has_warned = False
    _paths_by_frame: dict[str, list[Path]] | None = None  # kept only once the source has looped

    def _prepare_files(self, result: Result, stem: str, is_repeat: bool) -> dict[str, Encoder]:
        if result.has_distances and result.intrinsics is None:
            raise SaliencyError("`clouds` needs the colour camera's intrinsics. Pass `calibration`.")
        if not (result.has_distances or self._has_warned):
            self._has_warned = True
            logger.warning("Frame %s has no depth in metres. Such frames have no point clouds.", stem)
        encoders: dict[str, Encoder] = {
            f"{stem}-{salient_object.id}": partial(_encode_cloud, result, salient_object)
            for salient_object in result.objects
            if salient_object.position_m is not None
        }
        if is_repeat:
            self._remove_previous_clouds(stem)
        if self._paths_by_frame is not None:
            self._paths_by_frame[stem] = [self.path / f"{file_stem}{self.suffix}" for file_stem in encoders]
        return encoders

    def _remove_previous_clouds(self, stem: str) -> None:
        """Each pass of a looping source has new ids, so its files would not replace those of the previous pass."""
        if self._paths_by_frame is None:
            self._paths_by_frame = defaultdict(list)
            for path in self._list_files():
                self._paths_by_frame[path.stem.rpartition("-")[0]].append(path)
        for path in self._paths_by_frame[stem]:
            if path.is_file() and self._is_own_file(path):
                path.unlink()

    def _is_own_file(self, path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(MARKER)) == MARKER and file.read(8) == compute_checksum(path, file.read())


def get_point_colours(result: Result, salient_object: SalientObject) -> np.ndarray:
    """Nx3 uint8: the colour of each of the object's points."""
    columns, rows = salient_object.point_pixels().T
    return result.rgb.reshape(-1, 3).take(rows * result.rgb.shape[1] + columns, axis=0)


def copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    """For arrays with few columns, on which NumPy's own assignment spends most of its time between rows."""
    for column in range(source.shape[1]):
        target[:, column] = source[:, column]


def _encode_cloud(result: Result, salient_object: SalientObject, path: Path) -> bytes:
    points = salient_object.points()
    vertices = np.empty(len(points), VERTEX)
    copy_rows(points, vertices["position"])
    copy_rows(get_point_colours(result, salient_object), vertices["colour"])
    header = HEADER.format(
        id=salient_object.id,
        timestamp=result.timestamp,
        coordinate_frame=get_coordinate_frame(result),
        count=len(points),
    )
    content = header.encode() + vertices.tobytes()
    return MARKER + compute_checksum(path, content) + content
