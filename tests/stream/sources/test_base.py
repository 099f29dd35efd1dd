import threading

import numpy as np
import pytest

from helpers.frames import create_numbered_pair, decode_frame_number
from rgbd_saliency.stream import Frame, PushedFrames, SaliencyStream


def test_pushed_frames_blocks_and_copies_reused_arrays_when_not_live(tiny_model_path):
    source, (rgb, depth) = PushedFrames(live=False), map(np.copy, create_numbered_pair(0))

    def push_frames():
        for number in range(40):
            rgb[:], depth[:] = create_numbered_pair(number)
            source.push(Frame(rgb, depth))
        source.end()

    threading.Thread(target=push_frames).start()
    actual = [(result.frame, decode_frame_number(result.rgb)) for result in SaliencyStream(source, tiny_model_path)]
    assert actual == [(number, number) for number in range(40)]


def test_pushed_frames_drops_the_oldest_frames_when_live(tiny_model_path):
    source = PushedFrames()
    with SaliencyStream(source, tiny_model_path) as stream:
        assert all(source.push(Frame(*create_numbered_pair(number))) for number in range(5))
        result = stream.read(30)
        assert (result.frame, decode_frame_number(result.rgb)) == (4, 4)
        assert stream.summary.drops == {"source_queue": 4}
    assert not source.push(Frame(*create_numbered_pair(0)))


def test_push_rejects_other_types():
    with pytest.raises(ValueError, match=r"frame is a tuple\. Push Frame"):
        PushedFrames().push(create_numbered_pair(0))
