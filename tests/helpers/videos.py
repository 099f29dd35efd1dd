"""Videos whose frames show their index."""

import itertools
from fractions import Fraction

import av
import numpy as np

BIT_COUNT = 8


def create_indexed_image(index, width=64, height=48):
    """Black and white columns for the bits of `index`, which survive lossy encoding."""
    bits = (index >> (np.arange(width) * BIT_COUNT // width)) & 1
    return np.ascontiguousarray(np.broadcast_to(255 * bits[None, :, None], (height, width, 3)), np.uint8)


def read_image_index(rgb):
    columns = (np.arange(BIT_COUNT) * 2 + 1) * rgb.shape[1] // (2 * BIT_COUNT)
    return sum(int(value > 127) << bit for bit, value in enumerate(rgb[rgb.shape[0] // 2, columns, 1]))


def write_video(path, images, codec="libx264", times=None, options=None, configure=lambda stream: None):
    """`images` are RGB arrays or video frames, at 10 fps or at `times` in seconds."""
    frames = [
        av.VideoFrame.from_ndarray(image, "rgb24") if isinstance(image, np.ndarray) else image for image in images
    ]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options, width=frames[0].width, height=frames[0].height, gop_size=10)
        time_base = stream.codec_context.time_base = Fraction(1, 1000 if times else 10)
        configure(stream)
        for frame, seconds in zip(frames, times or itertools.count(0, Fraction(1, 10)), strict=False):
            frame.pts, frame.time_base = round(seconds / time_base), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_indexed_video(path, frame_count=35, **arguments):
    return write_video(path, map(create_indexed_image, range(frame_count)), **arguments)


def decode_video(path):
    """Each frame's seconds and RGB image."""
    with av.open(str(path)) as video:
        assert video.streams.video[0].codec_context.name == "h264"
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in video.decode()]
