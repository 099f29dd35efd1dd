import itertools
import logging

import numpy as np
import pytest

from helpers.frames import SMALL_RIG, ManualSource, NumberedSource, create_numbered_pair, write_image
from rgbd_saliency.calibration.align import align_depth
from rgbd_saliency.stream import Excerpt, Frame, ImageFolder, SaliencyError
from rgbd_saliency.stream.sources.base import FrameIterable
from rgbd_saliency.training.adaptation import sampling
from rgbd_saliency.training.adaptation.sampling import MAX_PIXEL_COUNT, FrameSampler, Sample, split_samples

TIMEOUT = 60


def sample_frames(frames, capacity=16):
    sampler = FrameSampler(capacity)
    sampler.read_source(FrameIterable(frames), {}, TIMEOUT)
    return sampler


def create_noisy_frames(number, count, amplitude):
    """The frame `number`, with noise in coarse cells and a varying exposure."""
    rng, (rgb, depth) = np.random.default_rng(0), create_numbered_pair(number)
    for _ in range(count):
        noise = rng.normal(0, amplitude, (24, 32, 3)).repeat(2, 0).repeat(2, 1) + rng.uniform(0, 20)
        yield Frame((0.8 * rgb + noise).clip(0, 255).astype(np.uint8), depth)


def write_numbered_images(directory, count):
    for number in range(count):
        for kind, image in zip(("rgb", "depth"), create_numbered_pair(number), strict=True):
            write_image(directory / f"{kind}/{number}.png", image)
    return directory


def test_sampler_keeps_rare_views_within_capacity():
    rare = [Frame(*create_numbered_pair(number)) for number in range(1, 7)]
    sampler = sample_frames([*rare[:3], *create_noisy_frames(0, 200, 4), *rare[3:]], capacity=10)
    indexes = [int(sample.name) for sample in sampler.samples]
    assert (len(indexes), indexes[:3], indexes[-3:]) == (10, [0, 1, 2], [203, 204, 205])


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "at least 8 frames, and the source gave 0"),
        (NumberedSource(7).frames(), "at least 8 frames, and the source gave 7"),
        (create_noisy_frames(0, 30, 0.7), "almost static.* 30 that were read contain 1"),
    ],
)
def test_sampler_rejects_too_few_distinct_frames(frames, message):
    with pytest.raises(SaliencyError, match=message):
        sample_frames(frames).check_frame_count()


def test_sampler_strides_over_long_recording_and_keeps_masked_frames(tmp_path):
    source = ImageFolder(write_numbered_images(tmp_path, 70), 0.001, excerpt=Excerpt(loop=True))
    write_image(tmp_path / "mask.png", np.pad(np.ones((6, 8), np.uint8), ((3, 3), (4, 4))))
    sampler = FrameSampler(3)
    sampler.read_source(source, {31: tmp_path / "mask.png"}, TIMEOUT)
    assert sampler.read_count == len(range(0, 70, 3)) + 1
    assert [(sample.name, sample.mask.shape) for sample in sampler.samples if sample.mask_file] == [("31", (48, 64))]
    assert len(list(itertools.islice(source.frames(), 75))) == 75  # the caller's source is unchanged


def test_sampler_interrupts_silent_camera_at_timeout(monkeypatch):
    monkeypatch.setattr(sampling, "GRACE_SECONDS", 0)
    source, sampler = ManualSource(), FrameSampler(16)
    sampler.read_source(source, {}, 0.01)
    assert (source.stopped, sampler.read_count) == (True, 0)


def test_sampler_warns_of_unread_frames(caplog):
    sampler = FrameSampler(16)
    with caplog.at_level(logging.WARNING):
        sampler.read_source(NumberedSource(100_000), {}, 0)
    sampler.check_frame_count()
    assert "of source was read in time" in caplog.text


def test_sampler_aligns_raw_depth():
    rgb, depth = create_numbered_pair(0)
    (sample,) = sample_frames([Frame(rgb, depth, 0.0005, SMALL_RIG)]).samples
    np.testing.assert_array_equal(sample.frame.depth, align_depth(depth, SMALL_RIG, 0.0005))


@pytest.mark.parametrize(("dtype", "expected"), [(np.uint8, 200), (np.uint16, 0.2), (None, 0)])
def test_sampler_downscales_each_kind_of_depth(dtype, expected):
    rgb, depth = create_numbered_pair(0, 1280, 720)[0], dtype and np.full((360, 640), 200, dtype)
    frame = sample_frames([Frame(rgb, depth)]).samples[0].frame
    assert frame.rgb.size == 3 * MAX_PIXEL_COUNT
    assert (0 if frame.depth is None else frame.depth.mean()) == pytest.approx(expected, 1e-4)


def split_indexes(count, masked_indexes=()):
    samples = [Sample(str(index), None, index in masked_indexes or None) for index in range(count)]
    return ({int(sample.name) for sample in part} for part in split_samples(samples))


@pytest.mark.parametrize("count", [8, 9, 16, 39, 79, 80, 119, 160])
def test_split_separates_held_out_blocks_from_training(count):
    training, held_out = split_indexes(count)
    assert min(abs(first - second) for first in training for second in held_out) == 2
    assert all({index - 1, index + 1} & held_out for index in held_out)
    assert len(held_out) >= max(2, 0.12 * count)
    assert len(training) >= count / 2


def test_split_trains_on_few_mask_files_and_holds_out_some_of_many():
    training, _ = split_indexes(20, {9, 10})
    assert {9, 10} <= training
    masked_indexes = set(range(0, 20, 4))
    assert [len(masked_indexes & part) for part in split_indexes(40, masked_indexes)] == [4, 1]
