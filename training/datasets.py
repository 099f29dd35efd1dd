"""Directories of colour, depth and masks, in the layouts of the public benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..calibration.depth import convert_to_metres
from ..stream.frame import Frame, check_same_view
from ..stream.sources.images.file_pairs import list_subdirectories, list_subdirectories_of_kind, pair_files
from ..stream.sources.images.image_files import read_colour, read_depth, read_mask
from ..support.errors import SaliencyError, add_error_context
from .label_files import list_label_directories

SPLIT_NAMES = ("trainset", "testset", "train", "test", "val")


@dataclass(frozen=True)
class LabelledPair:
    colour_file: Path
    depth_file: Path | None
    mask_file: Path | None
    far_is_bright: bool = False  # in 8-bit depth
    depth_scale: float = 0.001  # of 16-bit depth
    shows_people: bool = False
    label_file: Path | None = None  # a teacher's square map, which replaces a missing `mask_file` in training

    def read(self) -> tuple[Frame, np.ndarray]:
        """The frame as a camera would deliver it, and its mask, which is empty if there is no mask file."""
        depth = self.depth_file and read_depth(self.depth_file)
        if self.far_is_bright and depth is not None and depth.dtype == np.uint8:
            depth = 255 - depth
        with add_error_context(self.colour_file, self.depth_file or self.colour_file):
            frame = Frame(read_colour(self.colour_file), depth, self.depth_scale)
        if self.mask_file is None:
            return frame, np.zeros(frame.rgb.shape[:2], np.uint8)
        mask = read_mask(self.mask_file)
        with add_error_context(self.colour_file, self.mask_file):
            check_same_view(frame.rgb, mask, "the mask", "Resize the mask to the aspect ratio of its colour image.")
        return frame, mask


def find_labelled_pairs(
    directory: Path,
    far_is_bright: bool = False,
    depth_scale: float = 0.001,
    *,
    requires_depth: bool = True,
    reads_masks: bool = True,
) -> list[LabelledPair]:
    """The pairs of one set. Without `requires_depth`, the depth subdirectory is optional."""
    if nested := _find_nested_sets(directory):
        # They may include a test set, so each must be passed explicitly.
        raise SaliencyError(f"{directory} is a parent of data sets. Pass those to use: {', '.join(map(str, nested))}.")
    has_depth = (
        requires_depth
        or list_subdirectories_of_kind(directory, "depth")
        or not list_subdirectories_of_kind(directory, "colour")
    )
    kinds = ["colour", *["depth"] * bool(has_depth), *["mask"] * reads_masks]
    rows = (dict(zip(kinds, files, strict=True)) for files in pair_files(directory, kinds).values())
    return [LabelledPair(row["colour"], row.get("depth"), row.get("mask"), far_is_bright, depth_scale) for row in rows]


def find_named_sets(directories: Sequence[Path]) -> dict[str, Path]:
    """Each set in or under `directories`, named by the shortest unique suffix of its path."""
    sets = {path.resolve(): path for directory in directories for path in _find_nested_sets(directory) or [directory]}

    def get_set_name(path: Path) -> str:
        part_count = 2 if path.name.lower() in SPLIT_NAMES else 1
        while sum(other.parts[-part_count:] == path.parts[-part_count:] for other in sets) > 1:
            part_count += 1
        return Path(*path.parts[-part_count:]).as_posix()

    return {get_set_name(resolved): path for resolved, path in sets.items()}


def _find_nested_sets(directory: Path, levels: int = 2) -> list[Path]:
    """The sets under a directory that is not a set itself, as in `RGBD_for_test/NJU2K` or `data/NJUD/testset`."""
    if not levels or _has_ground_truth(directory):
        return []
    return [
        path
        for child in list_subdirectories(directory)
        for path in ([child] if _has_ground_truth(child) else _find_nested_sets(child, levels - 1))
    ]


def _has_ground_truth(directory: Path) -> bool:
    return bool(list_subdirectories_of_kind(directory, "mask") or list_label_directories(directory))


def compute_disparity(frame: Frame) -> np.ndarray:
    """Depth as 1 / metres, with 0 for no reading. A plane is linear in it, and stereo noise is uniform."""
    if frame.depth is None:
        return np.zeros(frame.rgb.shape[:2], np.float32)
    return compute_reciprocal(convert_to_metres(frame.depth, frame.depth_scale))


def compute_reciprocal(values: np.ndarray) -> np.ndarray:
    """Converts metres to disparity, or the reverse."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
