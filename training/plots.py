"""Training curves, precision-recall curves and the sheet of worst cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..support.files import stage_file
from .evaluation import ScoredSet
from .metrics import MEASURES, compute_mean_curves

if TYPE_CHECKING:
    from .run_files import EpochRecord

WORST_CASE_COUNT = 12
THUMBNAIL_SIZE = 240, 180


def draw_training_curves(history: "Sequence[EpochRecord]", path: Path) -> None:
    sets, epochs = list(history[0].validation), range(1, len(history) + 1)
    measures = ("s_measure", "mae") if sets else ()
    loss, *score_panels = _create_panels(
        [("Epoch", label) for label in ("Training loss", *(MEASURES[name] for name in measures))]
    )
    loss.plot(epochs, [record.loss for record in history], ".-")
    for panel, measure in zip(score_panels, measures, strict=True):
        lines = [panel.plot(epochs, [record.validation[name][measure] for record in history], ".-")[0] for name in sets]
        _add_legend(panel, lines, sets)
    for panel in (loss, *score_panels):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for index, record in enumerate(history[1:], 1):
            if record.epoch == 1:  # of a new stage
                panel.axvline(index + 0.5, color="grey", linestyle=":")
    _save_figure(loss.figure, path)


def draw_precision_recall(sets: Mapping[str, ScoredSet], path: Path) -> None:
    left, right = _create_panels([("Recall", "Precision"), ("Threshold", "F-measure")])
    for curves in (compute_mean_curves(scored.scores) for scored in sets.values()):
        left.plot(curves["recall"], curves["precision"])
        right.plot(curves["f"])
    left.set(xlim=(0, 1), ylim=(0, 1))
    right.set(xlim=(0, 255), ylim=(0, 1))
    _add_legend(left, left.lines, list(sets))
    _save_figure(left.figure, path)


def draw_worst_cases(sets: Mapping[str, ScoredSet], path: Path) -> None:
    """The cases of each set with the lowest scores: their inputs, ground truth and prediction."""
    worst_cases = [
        (f"{name}/{case.name}: {scores.headline[0]} {scores.headline[1]:.3f}", case)
        for name, scored in sets.items()
        for case, scores in scored.find_worst_cases(max(2, WORST_CASE_COUNT // len(sets)))
    ]
    row_count = (len(worst_cases) + 1) // 2
    figure = Figure((15, 1.75 * row_count), layout="constrained")
    for index, (title, case) in enumerate(worst_cases, 1):
        images = case.read_images()
        panel = figure.add_subplot(row_count, 2, index)
        panel.imshow(np.hstack([_create_thumbnail(image) for image in images.values()]))
        panel.set_title(f"{title} ({', '.join(images)})", fontsize=10, loc="left", parse_math=False)
        panel.set_axis_off()
    _save_figure(figure, path)


def _create_thumbnail(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    rgb = small if small.ndim == 3 else cv2.cvtColor(small, cv2.COLOR_GRAY2RGB)
    return np.pad(rgb, ((0, 0), (0, 4), (0, 0)), constant_values=255)


def _create_panels(labels: Sequence[tuple[str, str]]) -> list[Any]:
    figure = Figure((4.6 * len(labels), 3.8), layout="constrained")
    panels = list(figure.subplots(1, len(labels), squeeze=False)[0])
    for panel, (x_label, y_label) in zip(panels, labels, strict=True):
        panel.set(xlabel=x_label, ylabel=y_label)
        panel.grid(alpha=0.3)
    return panels


def _add_legend(panel: Any, lines: Sequence[Any], names: Sequence[str]) -> None:
    for text in panel.legend(lines, names).get_texts():
        text.set_parse_math(False)  # a directory name is not TeX


def _save_figure(figure: Figure, path: Path) -> None:
    with stage_file(path) as staged_path:
        figure.savefig(staged_path, dpi=110)
