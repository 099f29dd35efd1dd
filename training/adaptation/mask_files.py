"""Matches the user's mask files to the frames of a source, and reads them."""

import logging
import re
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from ...stream import Source
from ...stream.frame import check_same_view
from ...stream.sinks.masks import MARKERS, TAIL_BYTES
from ...stream.sources.images.decoding import decode_unchanged
from ...stream.sources.images.file_pairs import check_directory, list_files
from ...stream.sources.images.image_files import GREY_TOLERANCE, decode_file, read_grey, read_mask
from ...stream.sources.replay import Replay
from ...support.errors import InputError, SaliencyError
from ..label_files import read_labels

logger = logging.getLogger(__name__)

# What tools add to a frame's name, as in mask_0012.png, 0012.color.png and 0012.jpg.png.
AFFIXES = set("mask gt label labels seg frame image img rgb color colour png jpg jpeg bmp webp tif tiff".split())  # noqa: SIM905
MAX_BORDER_FRACTION = 0.9  # a mask that covers more of the image's border is probably inverted


def format_frame_name(name: str | None, index: int) -> str:
    """The stem that `MaskFolder` gives the frame's mask."""
    return name or format(index, "06d")


def match_mask_files(directory: Path, source: Source) -> dict[int, Path]:
    """By frame index. It decodes no frame, so a mismatch is reported before any work."""
    if not isinstance(source, Replay):
        raise SaliencyError(
            f"`masks_from` needs a recording or an image directory, and {source.name} is neither. "
            "Record it first, and make the masks for that recording."
        )
    check_directory(directory)
    if not (paths := sorted(filter(Path.is_file, list_files(directory, "mask")))):
        raise SaliencyError(f"{directory} has no images. Pass the directory that contains the masks as `masks_from`.")
    names = {index: format_frame_name(source.get_frame_name(index), index) for index in source.indexes}
    indexes_by_name, indexes_by_key = {name: [index] for index, name in names.items()}, defaultdict(list)
    for index, name in names.items():
        indexes_by_key[_normalise_name(name)].append(index)
    mask_files: dict[int, Path] = {}
    unmatched = []
    for path in paths:
        match indexes_by_name.get(path.stem) or indexes_by_key.get(_normalise_name(path.stem)):
            case [index]:
                if mask_files.setdefault(index, path) != path:
                    raise SaliencyError(
                        f"Both {mask_files[index]} and {path} could be the mask of '{names[index]}'. Remove one."
                    )
            case [first, second, *_]:
                raise SaliencyError(
                    f"{path} could be the mask of '{names[first]}' or '{names[second]}'. Give it one of those stems."
                )
            case _:
                unmatched.append(path)
    remedy = f"Name each mask after its frame, as in {names[source.indexes[0]]}.png."
    if not mask_files:
        raise SaliencyError(f"No image in {directory}, such as {paths[0].name}, matches a frame. {remedy}")
    if unmatched:
        logger.warning(
            f"Ignoring {len(unmatched)} of {len(paths)} images in {directory}, such as {unmatched[0].name}, "
            f"because no frame has their name. {remedy}"
        )
    if unedited := list(filter(_is_model_output, mask_files.values())):
        logger.warning(
            f"{len(unedited)} of {len(mask_files)} masks, such as {unedited[0].name}, are a model's unedited output, "
            "and will be learned as they are. Delete any that are wrong, so that the teacher labels their frames."
        )
    return mask_files


def read_mask_file(path: Path, rgb: np.ndarray) -> np.ndarray:
    """The mask of the colour image `rgb`, at the file's own size, with 255 for the object."""
    image = np.atleast_3d(decode_file(path, decode_unchanged))
    colour, alpha = image[..., :3], image[..., 3:]
    if _is_model_output(path):  # `read_mask` would take the low probabilities of an empty scene for labels
        mask = read_grey(path)
    elif alpha.size and not alpha.all():
        mask = cv2.convertScaleAbs(alpha[..., 0], alpha=255 / max(float(alpha.max()), 1))
    elif np.ptp(colour, axis=2).max() > min(GREY_TOLERANCE, colour.max() / 2):
        mask = np.uint8(255) * (read_labels(path) > 0)
    else:
        mask = read_mask(path)
    try:
        check_same_view(rgb, mask, "The mask", "Resize the mask to the aspect ratio of its frame.")
    except InputError as error:
        raise SaliencyError(f"{path}: {error}") from error
    if np.mean(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]) > 127) > MAX_BORDER_FRACTION:
        logger.warning(f"{path} marks the image's border as salient. If it is inverted, make its background black.")
    return mask


def _normalise_name(stem: str) -> tuple[str | int, ...]:
    """Its words and numbers, without letter case, separators, leading zeros and `AFFIXES`."""
    tokens = re.findall(r"\d+|[^\W\d_]+", stem.casefold())
    return tuple(int(token) if token.isdecimal() else token for token in tokens if token not in AFFIXES)


def _is_model_output(path: Path) -> bool:
    """Whether `MaskFolder` wrote the file. An image editor drops its marker, or moves it before the pixels."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return MARKERS["masks"] in file.read()
