"""Excerpts, loops and memory use, for every kind of file source."""

import tracemalloc
from functools import partial

import pytest

from helpers.frames import (
    SMALL_RIG,
    NumberedSource,
    assert_numbered,
    create_numbered_pair,
    decode_frame_number,
    record_with_sdk,
    synchronise_pairs,
    write_image,
)
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import Excerpt, ImageFolder, Recording, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sources.bags.bag import Bag

KINDS = ["sdk", "recorder", "bag", "db3", "mcap", "images"]
COUNT = 150


def write_source(kind, directory, count, tiny_model_path):
    """Writes `count` frames, and returns a function that opens them."""
    pairs, path = map(create_numbered_pair, range(count)), directory / f"{count}.{'bag' if kind == 'bag' else 'db3'}"
    if kind == "sdk":
        record_with_sdk(path, SMALL_RIG, synchronise_pairs(pairs))
    elif kind == "recorder":
        SaliencyStream(NumberedSource(count), tiny_model_path, record=path).run()
    elif kind == "images":
        for number, (rgb, depth) in enumerate(pairs):
            write_image(path / f"rgb/{number}.png", rgb)
            write_image(path / f"depth/{number}.png", depth)
    else:
        with RosBag(path, kind) as bag:
            bag.write_camera(SMALL_RIG, pairs)
    return partial(ImageFolder if kind == "images" else Recording, path)


@pytest.fixture(scope="module", params=KINDS)
def open_source(request, tmp_path_factory, tiny_model_path):
    return write_source(request.param, tmp_path_factory.mktemp(request.param), COUNT, tiny_model_path)


@pytest.mark.parametrize(
    ("excerpt", "numbers"),
    [
        (Excerpt(end=3), range(3)),
        (Excerpt(120, 1000, 7), range(120, COUNT, 7)),
        (Excerpt(149), [149]),
        (Excerpt("4s", "0:04.2"), range(120, 126)),
    ],
)
def test_excerpt_preserves_frame_indexes_and_depth(excerpt, numbers, open_source):
    source = open_source(excerpt=excerpt)
    frames = list(source.frames())
    assert (source.length, [frame.index for frame in frames]) == (len(numbers), list(numbers))
    assert_numbered(frames, numbers)


def test_loop_continues_indexes_and_repeats_masks(open_source, tiny_model_path):
    results = list(SaliencyStream(open_source(excerpt=Excerpt(10, 13, loop=True)), tiny_model_path, frames=7))
    assert [result.frame for result in results] == [10, 11, 12, 160, 161, 162, 310]
    assert [decode_frame_number(result.rgb) for result in results] == [10, 11, 12] * 2 + [10]
    masks = [result.saliency.tobytes() for result in results]
    assert masks[:3] == masks[3:6]


@pytest.mark.parametrize("excerpt", [Excerpt(150), Excerpt("9s"), Excerpt(5, 5)])
def test_excerpt_without_frames_reports_the_frame_count(excerpt, open_source):
    with pytest.raises(SaliencyError, match="has 150 frames"):
        open_source(excerpt=excerpt)


@pytest.mark.parametrize("kind", ["recorder", "bag", "db3", "mcap"])
@pytest.mark.integration
def test_excerpt_seeks_without_reading_earlier_messages(kind, tmp_path, tiny_model_path, monkeypatch):
    source, read, messages = (
        write_source(kind, tmp_path, 400, tiny_model_path)(excerpt=Excerpt(395)),
        [],
        Bag.read_messages,
    )
    monkeypatch.setattr(Bag, "read_messages", lambda *args: (read.append(1) or message for message in messages(*args)))
    assert_numbered(source.frames(), range(395, 400))
    assert 0 < len(read) < 400


@pytest.mark.parametrize("kind", ["sdk", "bag", "mcap"])
@pytest.mark.integration
def test_replay_memory_is_independent_of_length(kind, tmp_path, tiny_model_path):
    def measure_peak_bytes(count):
        source = write_source(kind, tmp_path, count, tiny_model_path)()
        tracemalloc.start()
        try:
            assert sum(1 for _ in source.frames()) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(1500) < measure_peak_bytes(150) + 8_000_000  # the frames are 23 MB, and a chunk 1 MB


@pytest.mark.integration
def test_stream_command_paces_only_on_request(command, tmp_path, tiny_model_path, monkeypatch):
    path, paced = write_source("mcap", tmp_path, 20, tiny_model_path).args[0], []
    monkeypatch.setattr("rgbd_saliency.stream.pipeline.pace_frames", lambda frames, wait: paced.append(1) or frames)
    excerpt = "--start", 2, "--end", "0.3s", "--stride", 3
    arguments = "stream", "--bag", path, "--model", tiny_model_path, *excerpt, "--masks"
    assert "Streaming 3 frames" in command(*arguments, "fast")[1]
    assert not paced
    assert command(*arguments, "slow", "--pace")[0] == 0
    assert paced
    assert sorted(path.stem for path in tmp_path.glob("slow/*")) == ["000002", "000005", "000008"]
