import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers.frames import NumberedSource, create_numbered_pair
from rgbd_saliency.stream import Frame
from rgbd_saliency.training.adaptation.report import Adaptation, Comparison, format_page
from rgbd_saliency.training.adaptation.sampling import Sample

CHROMIUM = shutil.which("chromium")
PATHS = Path("desk.safetensors"), Path("desk.onnx"), Path("desk.html")


def create_comparison(wrong_rows_before, wrong_rows_after, name="0", mask_file=None):
    """The maps have 50 rows, and the reference is empty."""
    sample = Sample(name, Frame(*create_numbered_pair(0, 64, 50)), mask_file, np.zeros((50, 64), np.uint8))
    maps = np.zeros((2, 50, 64), np.uint8)
    maps[0, :wrong_rows_before] = maps[1, :wrong_rows_after] = 255
    return Comparison(sample, *maps)


@pytest.mark.parametrize(
    ("rows", "is_better", "expected"),
    [
        ((20, 5), True, "is better: .* fell by 75%, from 40.00% to 10.00%"),
        ((20, 19), False, "is no better: .* from 40.00% to 38.00%. Keep the original"),
        ((5, 20), False, "is no better: .* from 10.00% to 40.00%"),
        ((0, 0), False, "is no better: .* from 0.00% to 0.00%"),
    ],
)
def test_adaptation_states_verdict(rows, is_better, expected):
    adaptation = Adaptation.from_comparisons([create_comparison(*rows)] * 2, *PATHS)
    assert adaptation.is_better == is_better
    assert re.search(expected, str(adaptation))


@pytest.mark.integration
@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_page_is_self_contained_and_escapes_names(tmp_path):
    from playwright.sync_api import sync_playwright

    comparisons = [create_comparison(5, 20, "<u>0</u>"), create_comparison(5, 4, "1", Path("<u>.png"))]
    adaptation = Adaptation.from_comparisons(comparisons, *PATHS)
    training = [comparison.sample for comparison in comparisons]
    path = tmp_path / "desk.html"
    path.write_text(format_page(adaptation, comparisons, training, "<u>", [NumberedSource(0)], 9), "utf-8")
    with sync_playwright() as playwright:
        page, urls = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"]).new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(path.as_uri())
        assert urls == [path.as_uri()]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [400] * 8
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert (page.locator("u").count(), page.locator(".worse").count()) == (0, 1)
        text = page.inner_text("body")
    for expected in ("is no better", "Frame <u>0</u>", "Reference: model-labelled by hct-dino", "your file <u>.png"):
        assert expected in text
