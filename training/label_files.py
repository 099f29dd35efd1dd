"""Finds and reads images of instance labels."""

from pathlib import Path
from typing import Any

import numpy as np

from ..stream.sources.images.decoding import PNG_START, decode_unchanged
from ..stream.sources.images.file_pairs import get_natural_order, index_images_by_stem, list_subdirectories
from ..stream.sources.images.image_files import decode_file
from ..support.errors import InputError
from .instance_metrics import renumber_labels

INSTANCES_NAME = "instances"
MAX_LABEL_COUNT = 500
JPEG_START = b"\xff\xd8"
PNG_COLOUR_TYPE_OFFSET, PNG_PALETTE_TYPE = 25, 3
REMEDY = "Save the labels as PNG, with 0 or black for the background and one value or colour for each object."


def list_label_directories(set_directory: Path) -> list[Path]:
    return [entry for entry in list_subdirectories(set_directory) if entry.name.lower() == INSTANCES_NAME]


def find_label_files(set_directory: Path) -> dict[str, Path]:
    """By stem, in natural order. Empty if the set has none."""
    directories = list_label_directories(set_directory)
    files = {stem: path for directory in directories for stem, path in index_images_by_stem(directory).items()}
    return {stem: files[stem] for stem in sorted(files, key=get_natural_order)}


def read_labels(path: Path) -> np.ndarray:
    """As `renumber_labels` returns them, from a grey, palette or colour image."""
    return decode_file(path, _decode_labels)


def _decode_labels(data: np.ndarray) -> np.ndarray:
    image, header = decode_unchanged(data), data[: PNG_COLOUR_TYPE_OFFSET + 1].tobytes()
    if header.startswith(JPEG_START):
        raise InputError(f"It is a JPEG, whose compression changes labels. {REMEDY}")
    if header.startswith(PNG_START) and header[-1] == PNG_PALETTE_TYPE:
        image = _decode_palette_indexes(data.tobytes())
    elif image.ndim == 3:
        image = _pack_colours(image)
    labels = renumber_labels(image)
    if labels.max() > MAX_LABEL_COUNT:
        raise InputError(f"It has {labels.max()} distinct labels, and the limit is {MAX_LABEL_COUNT}. {REMEDY}")
    return labels


def _pack_colours(image: np.ndarray) -> np.ndarray:
    """One integer for each colour. The background is the transparent pixels if there are any, else the black ones."""
    packed = image[..., :3].astype(np.int64) @ (1, 2**16, 2**32)
    if not image[..., 3:].all():
        return (packed + 1) * (image[..., 3] > 0)
    if packed.all():
        raise InputError(f"It is in colour and has no black pixel, so its background is unknown. {REMEDY}")
    return packed


def _decode_palette_indexes(data: bytes) -> np.ndarray:
    """OpenCV returns only the colours, which need not be distinct."""
    import av

    codec: Any = av.CodecContext.create("png", "r")
    indexes, palette = codec.decode(av.Packet(data))[0].to_ndarray()  # the palette is alpha, red, green, blue
    # A program that converts colours to a palette can put the background at any index.
    used = np.unique(indexes)
    background, *_ = *used[palette[used, 0] == 0], *used[~palette[used, 1:].any(1)], 0
    return np.where(indexes == background, 0, indexes.astype(np.int32) + 1)
