"""The ChArUco board: its pattern, its detection in an image, and its printable files."""

import struct
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...support.errors import InputError

MARKER_CELLS, SQUARE_CELLS = 6, 8  # a 4x4 marker with its border, and the square around it
MAX_MARKERS = 250
MIN_CORNERS = 12
PAPER_SIZES_MM = {"a4": (297.0, 210.0), "letter": (279.4, 215.9), "a3": (420.0, 297.0), "a2": (594.0, 420.0)}
MARGIN_MM = 10
POINTS_PER_MM = 72 / 25.4
PIXELS_PER_MM = 12
PNG_HEADER_BYTES = 33


class Detection(NamedTuple):
    ids: np.ndarray
    pixels: np.ndarray
    points: np.ndarray  # on the board, in metres


@dataclass(frozen=True)
class Board:
    """A ChArUco board with OpenCV's DICT_4X4_250. The default fits A4 and Letter. An invalid size raises InputError.

    Attributes:
        columns, rows: The number of squares, from 5x5 to 25x20.
        square_mm: The side of a square in millimetres, from 5 to 500.
    """

    columns: int = 9
    rows: int = 6
    square_mm: float = 28.0

    def __post_init__(self) -> None:
        if min(self.columns, self.rows) < 5 or self.columns * self.rows > 2 * MAX_MARKERS:
            raise InputError(f"A board of {self.columns}x{self.rows} squares is not supported. Use 5x5 to 25x20.")
        if not 5 <= self.square_mm <= 500:
            raise InputError(f"A square of {self.square_mm:g} mm is not supported. Pass millimetres, from 5 to 500.")

    @cached_property
    def _pattern(self) -> Any:
        side, markers = self.square_mm / 1000, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_250)
        return cv2.aruco.CharucoBoard((self.columns, self.rows), side, side * MARKER_CELLS / SQUARE_CELLS, markers)

    @cached_property
    def _detector(self) -> Any:
        return cv2.aruco.CharucoDetector(self._pattern)

    @property
    def cells(self) -> np.ndarray:
        """The pattern with one pixel for each cell of a marker: 0 is black."""
        return self._pattern.generateImage((self.columns * SQUARE_CELLS, self.rows * SQUARE_CELLS))

    def detect_corners(self, rgb: np.ndarray) -> Detection | None:
        """Returns the corners in `rgb` (HxWx3 uint8), or None if they are too few or collinear."""
        pixels, ids, _, _ = self._detector.detectBoard(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
        if ids is None or len(ids) < MIN_CORNERS or self._pattern.checkCharucoCornersCollinear(ids):
            return None
        points = np.reshape(self._pattern.getChessboardCorners(), (-1, 3))[ids.ravel()]
        return Detection(ids.ravel(), pixels.reshape(-1, 2), points)


def render_pdf(board: Board, paper: str = "a4") -> bytes:
    (left, bottom), cell = _compute_margins(board, paper), board.square_mm / SQUARE_CELLS
    black = " ".join(f"{x} {y} 1 1 re" for y, x in np.argwhere(board.cells[::-1] == 0))
    caption = f"{board.columns}x{board.rows} squares of {board.square_mm:g} mm. Print at 100%, and measure them."
    content = (
        f"{POINTS_PER_MM} 0 0 {POINTS_PER_MM} 0 0 cm BT /F 3 Tf {left} {bottom - 6} Td ({caption}) Tj ET "
        f"{cell} 0 0 {cell} {left} {bottom} cm {black} f"
    )
    box = " ".join(f"{side * POINTS_PER_MM:.3f}" for side in PAPER_SIZES_MM[paper])
    font = "/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /ViewerPreferences << /PrintScaling /None >> >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {box}] /Resources << {font} >> /Contents 4 0 R >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
    ]
    text, table = "%PDF-1.6\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010d} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    return f"{text}xref\n0 5\n{table}trailer\n<< /Size 5 /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n".encode()


def render_png(board: Board, paper: str = "a4") -> bytes:
    left, top = (round(margin * PIXELS_PER_MM) for margin in _compute_margins(board, paper))
    size = [round(count * board.square_mm * PIXELS_PER_MM) for count in (board.columns, board.rows)]
    pattern = cv2.resize(board.cells, size, interpolation=cv2.INTER_NEAREST_EXACT)
    png = cv2.imencode(".png", np.pad(pattern, ((top, top), (left, left)), constant_values=255))[1].tobytes()
    density = b"pHYs" + struct.pack(">IIB", 1000 * PIXELS_PER_MM, 1000 * PIXELS_PER_MM, 1)  # pixels per metre
    chunk = struct.pack(">I", len(density) - 4) + density + struct.pack(">I", zlib.crc32(density))
    return png[:PNG_HEADER_BYTES] + chunk + png[PNG_HEADER_BYTES:]


def _compute_margins(board: Board, paper: str) -> list[float]:
    size = np.array([board.columns, board.rows]) * board.square_mm
    margins = (PAPER_SIZES_MM[paper] - size) / 2
    if margins.min() < MARGIN_MM:
        raise InputError(
            f"The board is {size[0]:g} x {size[1]:g} mm, which does not fit {paper} with a margin. "
            "Choose a larger `paper`, or fewer or smaller squares."
        )
    return margins.tolist()
