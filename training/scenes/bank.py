"""All training photographs in device memory, and the parts of them that rendered scenes use."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from ...stream.sources.images.image_files import read_grey
from ...support.console import track_progress
from ...support.errors import SaliencyError
from ..datasets import LabelledPair, compute_disparity

CHUNK_SIZE = 256  # photographs that are decoded and uploaded at once
THUMBNAIL_SIDE = 8
CLEARANCE_CELLS = 30  # along each side of the grid on which a square without salient objects is found


class Window(NamedTuple):
    """The fields of the renderer's `Texture`."""

    image: int
    centre: tuple[float, ...]
    half_size: tuple[float, ...]


class Cutout(NamedTuple):
    """The only salient object of a photograph."""

    window: Window
    aspect_ratio: float
    is_cropped: bool  # by the lower edge of its photograph


class Backdrop(NamedTuple):
    image: int
    inverse_depth: np.ndarray  # THUMBNAIL_SIDE square
    mean_colour: np.ndarray  # in 0..1


@dataclass
class TexturePools:
    image_count: int
    surfaces: list[Window] = field(default_factory=list)  # squares that contain no salient object
    objects: list[Cutout] = field(default_factory=list)
    people: list[Cutout] = field(default_factory=list)
    backdrops: list[Backdrop] = field(default_factory=list)


class Photograph(NamedTuple):
    planes: np.ndarray
    inverse_depth: np.ndarray
    is_metric: bool
    aspect_ratio: float  # before it was resized to a square


class ImageBank:
    """`planes` has red, green, blue and the mask, and `inverse_depth` has 0 for no reading. All are `side` square."""

    def __init__(self, pairs: Sequence[LabelledPair], side: int, device: torch.device) -> None:
        self.pools = TexturePools(len(pairs))
        try:
            self.planes = torch.empty(len(pairs), 4, side, side, dtype=torch.uint8, device=device)
            self.inverse_depth = torch.empty(len(pairs), side, side, dtype=torch.float16, device=device)
        except RuntimeError as error:
            raise SaliencyError(
                f"{len(pairs)} photographs need {6 * len(pairs) * side**2 / 1e9:.1f} GB on {device}, which is not "
                "available. Use fewer photographs, or a recipe without rendered scenes."
            ) from error
        is_metric: list[bool] = []
        starts = range(0, len(pairs), CHUNK_SIZE)
        with ThreadPoolExecutor() as pool:
            for start in track_progress(starts, "Reading photographs", len(starts)):
                indexes = range(start, min(start + CHUNK_SIZE, len(pairs)))
                chunk = list(pool.map(lambda index: read_photograph(pairs[index], side), indexes))
                self.planes[start : indexes.stop] = _stack_arrays([photograph.planes for photograph in chunk])
                self.inverse_depth[start : indexes.stop] = _stack_arrays(
                    [photograph.inverse_depth for photograph in chunk]
                )
                is_metric += [photograph.is_metric for photograph in chunk]
                for index, photograph in zip(indexes, chunk, strict=True):
                    self._add_to_pools(index, pairs[index], photograph)
        self.is_metric = torch.tensor(is_metric, device=device)

    def _add_to_pools(self, index: int, pair: LabelledPair, photograph: Photograph) -> None:
        if pair.mask_file is None:
            thumbnail = cv2.resize(photograph.inverse_depth.astype(np.float32), (THUMBNAIL_SIDE,) * 2)
            if thumbnail.any():
                self.pools.backdrops.append(Backdrop(index, thumbnail, photograph.planes[:3].mean((1, 2)) / 255))
            return
        mask = photograph.planes[3]
        if surface := find_surface(mask, index):
            self.pools.surfaces.append(surface)
        cutout = _find_cutout(mask, index, photograph.aspect_ratio)
        if cutout and pair.shows_people:
            self.pools.people.append(cutout)
        elif cutout and not cutout.is_cropped:
            self.pools.objects.append(cutout)

    def read_photographs(self, indexes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`planes` in 0..1 and `inverse_depth` with a channel axis, both as float32, and `is_metric`."""
        return self.planes[indexes] / 255, self.inverse_depth[indexes, None].float(), self.is_metric[indexes]


def _stack_arrays(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


def get_source_side(size: int) -> int:
    """The side at which photographs are read for a network of `size`, so that a crop seldom enlarges them."""
    return size * 9 // 8


def read_photograph(pair: LabelledPair, side: int) -> Photograph:
    """In the layout of one image of `ImageBank`."""
    frame, mask = pair.read()
    mask = read_grey(pair.label_file) if pair.label_file else mask
    height, width = frame.rgb.shape[:2]
    interpolation = cv2.INTER_AREA if min(height, width) > side else cv2.INTER_CUBIC
    rgb, mask = cv2.resize(frame.rgb, (side, side), interpolation=interpolation), cv2.resize(mask, (side, side))
    # A blend of metric readings would create false surfaces at the edges of holes. Relative depth has no holes.
    interpolation = cv2.INTER_NEAREST_EXACT if frame.has_distances else cv2.INTER_LINEAR
    inverse_depth = cv2.resize(compute_disparity(frame), (side, side), interpolation=interpolation).astype(np.float16)
    return Photograph(np.stack([*cv2.split(rgb), mask]), inverse_depth, frame.has_distances, width / height)


def find_surface(mask: np.ndarray, index: int) -> Window | None:
    """A large square of the image `index` that no salient object touches, if there is one."""
    is_clear = np.pad(cv2.resize(mask, (CLEARANCE_CELLS,) * 2, interpolation=cv2.INTER_AREA) == 0, 1)
    clearance = cv2.distanceTransform(is_clear.astype(np.uint8), cv2.DIST_C, 3)
    if (radius := clearance.max()) < 4:
        return None
    cell = np.asarray(np.random.default_rng(index).choice(np.argwhere(clearance >= radius - 0.5)))
    return Window(index, tuple((cell[::-1] - 0.5) / CLEARANCE_CELLS), ((radius - 1) / CLEARANCE_CELLS,) * 2)


def _find_cutout(mask: np.ndarray, index: int, aspect_ratio: float) -> Cutout | None:
    """None unless the mask is one region of moderate size that touches no edge but the bottom."""
    side = len(mask)
    count, _, statistics, _ = cv2.connectedComponentsWithStats((mask > 127).view(np.uint8))
    if count != 2:
        return None
    left, top, width, height, area = statistics[1] / side
    if not (0.06 < area / side < 0.6 and min(left, top, 1 - left - width) > 0.005):
        return None
    window = Window(index, (left + width / 2, top + height / 2), (width / 2, height / 2))
    return Cutout(window, aspect_ratio * width / height, top + height > 0.99)
