"""A small valid file for every reader, and what must hold of whatever is read from a mutated copy."""

import math
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np

from helpers import mutations
from helpers.calibration_files import FORMATS, write_in_format
from helpers.capped import call_with_timeout
from helpers.frames import create_numbered_pair, write_image
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import ImageFolder, Recording, Rig, SaliencyError, read_calibration
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig
from rgbd_saliency.stream.sources.images import decoding, png_filters
from rgbd_saliency.stream.sources.images.decoding import decode_colour, decode_unchanged
from rgbd_saliency.support.kernel_loading import preload_kernel

SIZE = 32, 24
RIG = create_d435_like_rig(*SIZE)
PAIRS = [create_numbered_pair(number, *SIZE) for number in range(3)]
FIXTURES = Path(__file__).parent.parent / "fixtures"


class Sample(NamedTuple):
    path: Path
    read: Callable[[], list]  # checks what it reads, and gives its images
    mutators: list
    lossless_mutators: tuple = (mutations.truncate_bytes,)  # other mutators may make another valid file


def check_geometry(geometry):
    for camera in (geometry.colour, geometry.depth) if isinstance(geometry, Rig) else (geometry,):
        assert 1 < min(camera.fx, camera.fy) <= max(camera.fx, camera.fy) < 1e5, camera
        assert np.abs([camera.ppx, camera.ppy, *camera.coefficients]).max() < 1e7, camera
    if isinstance(geometry, Rig):
        assert abs(np.linalg.det(geometry.rotation) - 1) < 0.02, geometry
        assert np.linalg.norm(geometry.translation) < 10, geometry


def read_images(kind, path):
    source, images = kind(path), []
    assert 0 < source.frame_period < math.inf
    for frame in source.frames():
        assert math.isfinite(frame.timestamp + (frame.skew or 0))
        if frame.intrinsics:
            check_geometry(frame.rig or frame.intrinsics)
        images += [frame.rgb, frame.depth]
    assert len(images) == 2 * (source.length - source.repeated)
    return images


def png(directory, kind):
    image, decode = (PAIRS[0][0], decode_colour) if kind == "colour" else (PAIRS[0][1], decode_unchanged)
    write_image(path := directory / "image.png", image)
    preload_kernel(png_filters.unfilter_rgb).result()

    def read():
        data = np.fromfile(path, np.uint8)
        try:
            with mock.patch.object(decoding, "MIN_FAST_PNG_PIXELS", 0):
                actual = decode(data)
        except ValueError as error:
            raise SaliencyError(str(path)) from error
        reference = cv2.imdecode(data, cv2.IMREAD_COLOR if kind == "colour" else cv2.IMREAD_UNCHANGED)
        np.testing.assert_array_equal(actual, reference[..., ::-1] if kind == "colour" else reference)
        return [actual]

    return Sample(
        path, read, [*mutations.BYTE_MUTATORS, *[mutations.mutate_png_chunk] * 4], tuple(mutations.BYTE_MUTATORS)
    )


def image(directory, name):
    rgb, depth = PAIRS[0]
    path, is_colour = directory / f"a.{name}", name.startswith("color")
    write_image(directory / ("a.depth.png" if is_colour else "a.color.png"), depth if is_colour else rgb)
    if path.suffix == ".npy":
        np.save(path, depth)
        mutators = [
            *mutations.BYTE_MUTATORS,
            lambda data, random: mutations.replace_token(data[:128], random) + data[128:],
        ]
    else:
        write_image(path, rgb if is_colour else depth)
        mutators = mutations.BYTE_MUTATORS + [mutations.mutate_png_chunk] * (path.suffix == ".png")
    return Sample(path, partial(read_images, ImageFolder, directory), mutators)


def index(directory, name):
    lists = {"rgb": [], "depth": []}
    for number, pair in enumerate(PAIRS):
        for kind, pixels in zip(lists, pair, strict=True):
            write_image(directory / f"{kind}/{number}.png", pixels)
            lists[kind].append(f"{1305031102 + number / 30:.6f} {kind}/{number}.png")
    if name == "associations":
        lists = {name: list(map(" ".join, zip(*lists.values(), strict=True)))}
    for kind, lines in lists.items():
        (directory / f"{kind}.txt").write_text("\n".join(["# timestamp filename", *lines, ""]))
    return Sample(directory / f"{name}.txt", partial(read_images, ImageFolder, directory), mutations.TEXT_MUTATORS, ())


def calibration(directory, name):
    path = write_in_format(directory / name, RIG)
    return Sample(path, partial(_check_calibration, path), mutations.TEXT_MUTATORS)


def _check_calibration(path):
    check_geometry(read_calibration(path).apply(SIZE, SIZE))
    return []


def stored(directory, name):
    path = Path(shutil.copy(FIXTURES / name, directory))
    return Sample(path, partial(read_images, Recording, path), _select_mutators(path))


def ros(directory, container, zstd=None, compressed=False, mutated=None):
    path = directory / ("walk.bag" if container.startswith("bag") else "walk")
    with RosBag(path, container, zstd) as bag:
        bag.write_camera(RIG, PAIRS, compressed)
    file = path if path.is_file() else next(path.glob(mutated or "walk*"))
    return Sample(file, partial(read_images, Recording, path), _select_mutators(file))


def _select_mutators(path):
    if path.suffix == ".yaml":
        return mutations.TEXT_MUTATORS
    return mutations.BYTE_MUTATORS + [mutations.mutate_database_row] * 4 * (path.suffix == ".db3")


IMAGES = "color.png color.jpg color.bmp color.webp color.tiff depth.png depth.tiff depth.npy"
SAMPLES = {
    **{f"decoder-{kind}": partial(png, kind=kind) for kind in ("colour", "depth")},
    **{name: partial(image, name=name) for name in IMAGES.split()},
    **{f"{name}.txt": partial(index, name=name) for name in ("rgb", "associations")},
    **{name: partial(calibration, name=name) for name in FORMATS},
    **{name: partial(stored, name=name) for name in ("sdk-2.56.5.bag", "sdk-2.58.1.db3", "sdk-2.58.2.db3")},
    "recording-1.db3": partial(stored, name="recording-1.db3"),
    **{f"ros-{name}": partial(ros, container=name) for name in ("bag", "bag-lz4", "db3", "mcap")},
    "ros-db3-png-and-jpeg": partial(ros, container="db3", compressed=True),
    "ros-db3-zstd-messages": partial(ros, container="db3", zstd="MESSAGE"),
    "ros-db3-zstd-file": partial(ros, container="db3", zstd="FILE"),
    "ros-mcap-zstd": partial(ros, container="mcap", zstd="STORAGE"),
    "ros-metadata": partial(ros, container="mcap", mutated="metadata.yaml"),
}


def fuzz(name, directory, seeds):
    """How many mutated copies were read and rejected, and what went wrong with the others."""
    sample = SAMPLES[name](directory)
    clean, images, counts, failures = sample.path.read_bytes(), sample.read(), Counter(), []
    for seed in seeds:
        random = Random(seed)
        mutate = random.choice(sample.mutators)
        sample.path.write_bytes(mutate(clean, random))
        try:
            counts[
                call_with_timeout(
                    _classify_outcome, sample, directory, images if mutate in sample.lossless_mutators else None
                )
            ] += 1
        except Exception as error:
            failures.append(f"seed {seed}, {mutate.__name__}: {error!r:.300}")
    return counts, failures


def _classify_outcome(sample, directory, expected):
    try:
        images = sample.read()
    except SaliencyError as error:
        assert str(directory) in str(error), error
        assert len(str(error)) < 3000, "the message is too long to read"
        assert not ran_out_of_memory(error), error
        return "refused"
    if expected is not None:
        np.testing.assert_equal(images, expected)
    return "read"


def get_rejection_message(read):
    """The message, or None if all was read."""
    try:
        read()
    except SaliencyError as error:
        assert not ran_out_of_memory(error), error
        return str(error)


def get_length(kind, path):
    return kind(path).length


def count_frames(kind, path):
    return sum(1 for _ in kind(path).frames())


def ran_out_of_memory(error):
    """Whether the memory cap, and not a check, caused a rejection."""
    if error is None:
        return False
    is_cause = isinstance(error, MemoryError) or "Insufficient memory" in str(error)
    return is_cause or ran_out_of_memory(error.__cause__ or error.__context__)
