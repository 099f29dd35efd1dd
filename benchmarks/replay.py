"""The replay rate of each file format, beside a plain reader and the lower bound of reading and decompressing."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import lz4.frame
import numpy as np

from ..calibration.rig import Rig
from ..engines.select import open_engine
from ..stream import Frame, ImageFolder, Recording, SaliencyStream
from ..stream.sources.bags.compression import zstd  # pyright: ignore[reportAttributeAccessIssue]
from ..stream.sources.bags.writer import Db3Writer, SourceDescription
from ..stream.sources.realsense.sdk import get_context, load_sdk
from ..support.console import track_progress
from .baseline import BaselineScript, create_engine_network, create_onnx_runtime_network
from .comparison import Setup
from .ros_bag import RosBag
from .software_camera import SoftwareCamera, synchronise_pairs
from .timing import Pairs

ROUNDS = 3
CODECS: dict[str, Any] = {"lz4": lz4.frame, "zstd": zstd}

Frames = Iterator[Any]


class Format(NamedTuple):
    file_name: str
    write: Callable[[Path, Rig, Pairs], object]
    read_baseline: Callable[[Path], Frames]  # a typical reader without this project, on the caller's thread
    codec: str | None = None  # "none", "lz4" or "zstd", if the format has a lower bound
    is_sdk: bool = False  # whether `read_baseline` yields the SDK's framesets instead of pairs of arrays


class ReplayRates(NamedTuple):
    """In frames per second."""

    lower_bound: float | None  # of the time: reading and decompressing alone, on one thread
    baseline_reader: float
    source: float
    baseline_script: float  # the baseline reader with the baseline script, to overlays
    stream: float


def _write_with_sdk(path: Path, rig: Rig, pairs: Pairs) -> None:
    SoftwareCamera(rig).record(path, synchronise_pairs(pairs))


def _write_raw_db3(path: Path, rig: Rig, pairs: Pairs) -> None:
    writer = Db3Writer(path, SourceDescription("scene", 1 / 30, continuous=True))
    for index, pair in enumerate(pairs):
        writer.write(Frame(*pair, rig=rig, index=index, timestamp=index / 30))
    writer.close()


def _write_ros(container: str, path: Path, rig: Rig, pairs: Pairs, compressed: bool = False, **options: str) -> None:
    with RosBag(path, container, **options) as bag:
        bag.write_camera(rig, pairs, compressed)


def _write_images(suffix: str, path: Path, _: Rig, pairs: Pairs) -> None:
    for name in ("rgb", "depth"):
        (path / name).mkdir(parents=True)
    for index, (rgb, depth) in enumerate(pairs):
        cv2.imwrite(str(path / f"rgb/{index:06d}{suffix}"), rgb[..., ::-1])
        cv2.imwrite(str(path / f"depth/{index:06d}.png"), depth)


def _read_with_sdk(path: Path) -> Frames:
    sdk = load_sdk()
    pipeline, config = sdk.pipeline(get_context()), sdk.config()
    config.enable_device_from_file(str(path), False)
    device = config.resolve(sdk.pipeline_wrapper(pipeline)).get_device()
    device.as_playback().set_real_time(False)
    pipeline.start(config)
    try:
        while (result := pipeline.try_wait_for_frames(1000))[0]:
            yield result[1]
    finally:
        pipeline.stop()


def _read_with_rosbags(path: Path) -> Frames:
    from rosbags.highlevel import AnyReader

    depth = None
    with AnyReader([path]) as reader:
        connections = [connection for connection in reader.connections if "/image_" in connection.topic]
        for connection, _, data in reader.messages(connections):
            image: Any = reader.deserialize(data, connection.msgtype)
            if connection.topic.endswith("compressedDepth"):
                depth = cv2.imdecode(image.data[12:], cv2.IMREAD_UNCHANGED)
            elif connection.topic.endswith("compressed"):
                yield _convert_to_rgb(cv2.imdecode(image.data, cv2.IMREAD_COLOR)), depth
            elif "depth" in connection.topic:
                depth = image.data.view(np.uint16).reshape(image.height, image.width)
            else:
                yield image.data.reshape(image.height, image.width, 3), depth


def _read_with_opencv(directory: Path) -> Frames:
    for colour in sorted(directory.glob("rgb/*")):
        depth = cv2.imread(str(directory / f"depth/{colour.stem}.png"), cv2.IMREAD_UNCHANGED)
        yield _convert_to_rgb(cv2.imread(str(colour))), depth


def _convert_to_rgb(bgr: Any) -> np.ndarray:
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


FORMATS = {
    "SDK .db3, PNG": Format("sdk.db3", _write_with_sdk, _read_with_sdk, is_sdk=True),
    "SDK .db3, raw, as --record writes": Format("raw.db3", _write_raw_db3, _read_with_sdk, "none", is_sdk=True),
    "ROS 1 .bag, raw": Format("ros.bag", partial(_write_ros, "bag"), _read_with_rosbags, "none"),
    "ROS 1 .bag, LZ4": Format("ros.bag", partial(_write_ros, "bag-lz4"), _read_with_rosbags, "lz4"),
    "ROS 2 .db3, raw": Format("ros", partial(_write_ros, "db3"), _read_with_rosbags, "none"),
    "ROS 2 .mcap, raw": Format("ros", partial(_write_ros, "mcap"), _read_with_rosbags, "none"),
    "ROS 2 .mcap, zstd": Format("ros", partial(_write_ros, "mcap", zstd="STORAGE"), _read_with_rosbags, "zstd"),
    "ROS 2 .mcap, JPEG and PNG": Format("ros", partial(_write_ros, "mcap", compressed=True), _read_with_rosbags),
    "Folder, JPEG and PNG": Format("images", partial(_write_images, ".jpg"), _read_with_opencv),
    "Folder, PNG": Format("images", partial(_write_images, ".png"), _read_with_opencv),
}


def measure_formats(setup: Setup, rig: Rig, pairs: Pairs, frame_count: int) -> Iterator[tuple[str, ReplayRates]]:
    """Yields each format's name and median rates. The files cycle through `pairs`, and are in the page cache."""
    engine = open_engine(*setup, 1)
    network = create_onnx_runtime_network(setup.model)[0] if engine.device.is_cpu else create_engine_network(engine)
    script, framesets = BaselineScript(network, engine.spec), SoftwareCamera(rig).create_framesets(pairs)
    for name, file_format in track_progress(FORMATS.items(), "Formats", len(FORMATS)):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            path = Path(directory, file_format.file_name)
            file_format.write(path, rig, list(islice(cycle(pairs), frame_count)))
            source = ImageFolder(path, calibration=rig) if path.name == "images" else Recording(path)
            rounds = []
            for _ in range(ROUNDS):
                frames = file_format.read_baseline(path)
                if not file_format.is_sdk:  # rs.align takes only framesets, so the baseline gets them at no cost
                    frames = (frameset for _, frameset in zip(frames, cycle(framesets)))
                rounds.append(
                    (
                        _measure_lower_bound(path, file_format.codec, pairs, frame_count) if file_format.codec else 0,
                        _measure_fps(file_format.read_baseline(path)),
                        _measure_fps(source.frames()),
                        _measure_fps(map(script, frames)),
                        _measure_fps(SaliencyStream(source, **setup._asdict())),
                    )
                )
            lower_bound, *rates = np.median(rounds, axis=0).tolist()
            yield name, ReplayRates(lower_bound or None, *rates)


def _measure_lower_bound(path: Path, codec: str, pairs: Pairs, frame_count: int) -> float:
    """Reads the file into one buffer, and decompresses each frame's images. Nothing is parsed."""
    path = max(path.iterdir(), key=lambda part: part.stat().st_size) if path.is_dir() else path
    buffer, library = bytearray(path.stat().st_size // frame_count), CODECS.get(codec)
    payloads = [[library.compress(image.tobytes()) for image in pair] if library else [] for pair in pairs]

    def read_frames() -> Frames:
        with path.open("rb", buffering=0) as file:
            for images in islice(cycle(payloads), frame_count):
                file.readinto(buffer)
                yield [CODECS[codec].decompress(image) for image in images]

    return _measure_fps(read_frames())


def _measure_fps(items: Iterable[object]) -> float:
    times = [time.perf_counter() for _ in items]
    return (len(times) - 1) / (times[-1] - times[0])
