import io
import re

import numpy as np
import pytest
from PIL import Image

from rgbd_saliency.calibration import Board
from rgbd_saliency.calibration.charuco.board import render_pdf, render_png
from rgbd_saliency.stream import SaliencyError


def test_render_png_has_true_size():
    image = Image.open(io.BytesIO(render_png(Board(7, 5, 35), "letter")))
    millimetres = 25.4 / image.info["dpi"][0]
    corners = Board(7, 5, 35).detect_corners(np.asarray(image.convert("RGB"))).pixels * millimetres
    assert np.multiply(image.size, millimetres) == pytest.approx((279.4, 215.9), abs=0.2)
    assert corners[-1] - corners[0] == pytest.approx((5 * 35, 3 * 35), abs=0.05)


def test_render_pdf_draws_pattern_at_true_size():
    text = render_pdf(Board()).decode()
    unit, cell = (float(scale) for scale in re.findall(r"([\d.]+) 0 0 [\d.]+ [\d.]+ [\d.]+ cm", text))
    drawn = np.full((48, 72), 255)
    for x, y in re.findall(r"(\d+) (\d+) 1 1 re", text):
        drawn[47 - int(y), int(x)] = 0
    np.testing.assert_array_equal(drawn, Board().cells)
    assert 8 * cell * unit * 25.4 / 72 == pytest.approx(28)
    assert all(
        text[int(offset) :].startswith(f"{n} 0 obj") for n, offset in enumerate(re.findall(r"(\d+) 00000 n", text), 1)
    )


def test_render_pdf_rejects_board_larger_than_paper():
    with pytest.raises(SaliencyError, match=r"does not fit a4.*`paper`"):
        render_pdf(Board(square_mm=40))
