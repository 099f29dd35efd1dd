"""Masks and label images as PNG files."""

from abc import abstractmethod
from functools import partial
from pathlib import Path

import numpy as np

from ...support.errors import SaliencyError
from ..result import Result
from .file_sink import build_png_chunk, encode_png
from .frame_folder import Encoder, FrameFolder, compute_checksum

MARKER_CHUNK = b"tEXtrgbd-saliency\0"  # a PNG text chunk's type and keyword
MARKERS = {"masks": MARKER_CHUNK + b"mask 1 ", "labels": MARKER_CHUNK + b"labels 1 "}  # each with its version
END_CHUNK_BYTES = 12
TAIL_BYTES = 64  # enough for a marker and the end chunk


class _PngFolder(FrameFolder):
    suffix = ".png"

    @abstractmethod
    def _get_image(self, result: Result) -> np.ndarray: ...

    def _prepare_files(self, result: Result, stem: str, is_repeat: bool) -> dict[str, Encoder]:
        return {stem: partial(self._encode_image, self._get_image(result))}

    def _encode_image(self, image: np.ndarray, path: Path) -> bytes:
        png = encode_png(image)
        body, end_chunk = png[:-END_CHUNK_BYTES], png[-END_CHUNK_BYTES:]
        return body + self._build_marker(path, body) + end_chunk

    def _build_marker(self, path: Path, body: bytes) -> bytes:
        return build_png_chunk(MARKERS[self.drop_cause] + compute_checksum(path, body))

    def _is_own_file(self, path: Path) -> bool:
        """It raises SaliencyError for a file of the other type, because masks and labels have the same names."""
        with path.open("rb") as file:  # other images are not read in full
            file.seek(max(0, path.stat().st_size - TAIL_BYTES))
            tail = file.read()
        if (kind := next((kind for kind, marker in MARKERS.items() if marker in tail), None)) is None:
            return False
        if kind != self.drop_cause:
            raise SaliencyError(
                f"{self.path} contains {kind}, which the {self.drop_cause} would replace. Choose another directory."
            )
        content, marker_length = path.read_bytes()[:-END_CHUNK_BYTES], len(self._build_marker(path, b""))
        return content[-marker_length:] == self._build_marker(path, content[:-marker_length])


class MaskFolder(_PngFolder):
    """One 8-bit PNG for each frame, named after its input file, or else by its frame index.

    Args:
        directory: The output directory. With several sources, each gets a subdirectory.
        overwrite: Whether it may contain PNG files. The first result then removes unmodified masks of earlier runs.

    Raises:
        SaliencyError: `directory` is a file, contains labels, or contains PNG files without `overwrite`.
    """

    drop_cause = "masks"

    def _get_image(self, result: Result) -> np.ndarray:
        return result.saliency


class LabelFolder(_PngFolder):
    """One 16-bit PNG of `Result.labels` for each frame, named after its input file, or else by its frame index.

    Args:
        directory: The output directory. With several sources, each gets a subdirectory.
        overwrite: Whether it may contain PNG files. The first result then removes unmodified labels of earlier runs.

    Raises:
        SaliencyError: `directory` is a file, contains masks, or contains PNG files without `overwrite`.
    """

    outputs = ("objects",)
    drop_cause = "labels"

    def _get_image(self, result: Result) -> np.ndarray:
        return result.labels
