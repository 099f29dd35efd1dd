"""Reads colour, depth and mask files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tokenize import TokenError

import cv2
import numpy as np

from ....calibration.files.documents import normalise_key, parse_key_values, read_uncommented_text
from ....support.errors import InputError, SaliencyError
from ...frame import MAX_SIDE
from .decoding import MAX_BYTES, decode_colour, decode_unchanged, decode_with_opencv, parse_orientation, parse_size

GREY_TOLERANCE = 8  # lossy formats make the channels of a grey image differ slightly
# By suffix, how many leading bytes contain the EXIF data. WebP has it last, and OpenCV itself orients a TIFF.
EXIF_SEARCH_BYTES = {".jpg": 8192, ".jpeg": 8192, ".png": 8192, ".webp": -1}
MAX_METADATA_BYTES = 100_000
EXR_DEPTH_CHANNELS = ("z", "depth", "y", "v", "r")  # in order of preference


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise SaliencyError(f"{path} does not exist, or is not a regular file. Check the path, and any link in it.")
    if path.stat().st_size > MAX_BYTES:
        raise SaliencyError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for an image. Reduce its size.")


def decode_file(path: Path, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    _check_file(path)
    try:
        return decode(np.fromfile(path, np.uint8))  # cv2.imread cannot open every Unicode path on Windows
    except InputError as error:
        raise SaliencyError(f"{path}: {error}") from error
    except ValueError as error:
        raise SaliencyError(
            f"{path} is damaged or is not an image in PNG, JPEG, BMP, WebP, TIFF or Netpbm. "
            "Replace it, or remove all files of its frame."
        ) from error


def read_colour(path: Path) -> np.ndarray:
    return decode_file(path, decode_colour)


def read_orientation(path: Path) -> int:
    """The EXIF orientation from 1 to 8, which `read_colour` does not apply."""
    if not (byte_count := EXIF_SEARCH_BYTES.get(path.suffix.lower())):
        return 1
    _check_file(path)
    with path.open("rb") as file:
        return parse_orientation(file.read(byte_count))


def read_grey(path: Path) -> np.ndarray:
    """As 8 bits. Programs save 8-bit values in 16-bit files too, so only larger values are scaled down."""
    grey = decode_file(path, partial(decode_with_opencv, flags=cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION))
    if grey.dtype == np.uint8:
        return grey
    return cv2.convertScaleAbs(grey, alpha=1 / 257 if grey.max() > 255 else 255 if grey.max() <= 1 else 1)


def read_mask(path: Path) -> np.ndarray:
    """White is the object. A mask with no white contains labels, and every nonzero label is the object."""
    mask = read_grey(path)
    return mask if mask.max() > 128 else np.uint8(255) * (mask > 0)


def read_depth(path: Path) -> np.ndarray:
    """As uint8, uint16 or float."""
    read = DEPTH_READERS.get(path.suffix.lower())
    depth = read(path) if read else decode_file(path, decode_unchanged)
    if depth.dtype.kind in "iu" and depth.dtype != np.uint8:
        # A value outside the 16-bit range, such as -1, is no reading.
        depth = depth if depth.dtype == np.uint16 else np.where((depth > 0) & (depth < 65535), depth, 0).astype("u2")
    if depth.ndim == 2:
        return depth
    grey = np.ascontiguousarray(depth[..., 1])
    if depth.shape[2] < 3 or max(cv2.norm(grey, depth[..., side], cv2.NORM_INF) for side in (0, 2)) > GREY_TOLERANCE:
        raise SaliencyError(f"{path} is a colourised rendering of depth. Save the raw values as 16-bit PNG.")
    return grey


def _read_array(path: Path) -> np.ndarray:
    _check_file(path)
    try:
        stored = np.lib.format.open_memmap(path, "r")  # never unpickles, and reads nothing before the shape is checked
    except (ValueError, EOFError, SyntaxError, TokenError, TypeError, OverflowError) as error:
        raise SaliencyError(f"{path} is damaged or is not a numeric array. Save it again with numpy.save.") from error
    depth = stored if stored.ndim == 2 else stored.squeeze()
    is_colour = depth.ndim == 3 and depth.shape[2] in (3, 4) and depth.dtype == np.uint8
    if (
        not (depth.ndim == 2 or is_colour)
        or depth.dtype.kind not in "iuf"
        or not 0 < min(depth.shape) <= max(depth.shape) <= MAX_SIDE
    ):
        raise SaliencyError(
            f"{path} has shape {stored.shape} and type {stored.dtype}. "
            f"Save one depth image per file, with up to {MAX_SIDE} pixels per side."
        )
    return np.array(depth, depth.dtype.newbyteorder("="))


def get_raw_size_files(path: Path) -> tuple[Path, ...]:
    """The metadata and the preview that the RealSense Viewer saves beside a .raw file. Either states its size."""
    is_raw = path.suffix.lower() == ".raw"
    return (path.with_name(f"{path.stem}_metadata.csv"), path.with_suffix(".png")) if is_raw else ()


def _read_raw(path: Path) -> np.ndarray:
    _check_file(path)
    metadata, preview = get_raw_size_files(path)
    if metadata.is_file():
        try:
            stored = parse_key_values(read_uncommented_text(metadata, MAX_METADATA_BYTES))
            fields = {normalise_key(key): value for key, value in stored.items()}
            width, height = int(fields["resolutionx"]), int(fields["resolutiony"])
            if str(fields.get("format", "Z16")).upper() != "Z16":
                raise ValueError(f"its format is {fields['format']}, and only Z16 is read")
        except (KeyError, ValueError, TypeError, OverflowError) as error:
            reason = "it lacks `Resolution x` or `Resolution y`" if isinstance(error, KeyError) else error
            raise SaliencyError(f"{metadata} does not describe {path.name}: {reason}.") from error
    elif preview.is_file():
        width, height = decode_file(preview, lambda data: np.array(parse_size(data.data))).tolist()
    else:
        raise SaliencyError(f"{path} does not state its size. Put the Viewer's {metadata.name} beside it.")
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE) or path.stat().st_size != 2 * width * height:
        raise SaliencyError(
            f"{path} has {path.stat().st_size} bytes, which is not a 16-bit image of {width}x{height}. Copy it again."
        )
    return np.fromfile(path, "<u2").reshape(height, width)


def _read_pgm(path: Path) -> np.ndarray:
    """The format is big-endian, but many programs write native byte order. Only the correct order is smooth."""
    depth = decode_file(path, decode_unchanged)
    if depth.dtype != np.uint16:
        return depth
    stored, swapped = (np.abs(np.diff(rows.astype(np.int32))).sum() for rows in (depth[::8], depth[::8].byteswap()))
    return depth.byteswap() if 4 * swapped < stored else depth


def _read_exr(path: Path) -> np.ndarray:
    import OpenEXR  # OpenCV's wheels are built without it

    _check_file(path)
    try:
        parts = OpenEXR.File(str(path), header_only=True).parts
        windows = [part.header["dataWindow"] for part in parts]
        sizes = [np.subtract(last, first, dtype=np.int64) + 1 for first, last in windows]
        value_count = sum(size.prod() * len(part.header["channels"]) for size, part in zip(sizes, parts, strict=True))
        if np.max(sizes) > MAX_SIDE or 4 * value_count > MAX_BYTES:
            raise InputError(f"it decompresses to over {MAX_SIDE} pixels per side or {MAX_BYTES // 10**6} MB")
        stored = OpenEXR.File(str(path), separate_channels=True).channels()
    except (RuntimeError, ValueError, LookupError) as error:
        raise SaliencyError(f"{path} is damaged or is not a usable OpenEXR image: {error}. Replace it.") from error
    channels = {name.rpartition(".")[2].lower(): channel.pixels for name, channel in stored.items()}
    fallback = next(iter(channels)) if len(channels) == 1 else ""
    name = next((name for name in EXR_DEPTH_CHANNELS if name in channels), fallback)
    others = [channels[other] for other in "gb" if name == "r" and other in channels]
    if not name or any(other.any() and not np.array_equal(other, channels[name], equal_nan=True) for other in others):
        raise SaliencyError(f"{path} has the channels {', '.join(stored)}. Save depth alone, or as the channel Z.")
    return channels[name].astype(np.float32) if channels[name].dtype.kind == "f" else channels[name]


DEPTH_READERS = {".npy": _read_array, ".raw": _read_raw, ".pgm": _read_pgm, ".exr": _read_exr}
