"""A program that streams all that a faulty camera could send, through every kernel: `MODEL ENGINE [debug] [large]`."""

import itertools
import json
import logging
import sys
import warnings

import numpy as np
import warp as wp

if "debug" in sys.argv:  # before any kernel is defined
    wp.config.mode = "debug"

from rgbd_saliency.calibration.rig import MIN_CHECKED_SIDE, MIN_RELATIVE_FOCAL
from rgbd_saliency.stream import Frame, Intrinsics, Rig, SaliencyStream
from rgbd_saliency.stream.look import STYLES

RANDOM = np.random.default_rng(0)
SIZES = (1, 1), (1, 70), (70, 1), (2, 3), (33, 17), (26, 131)
LARGE_SIZES = (2160, 3840), (3, 8192), (8192, 3)
READINGS = (
    *(np.uint16([value]) for value in (0, 1, 1500, 65535)),
    np.uint16([0, 1, 1000, 65534, 65535]),
    np.float32([np.nan, 3e38]),
    np.float32([1e-45, np.nan, np.inf, -np.inf, -1, 1e-38, 1, 9e29, 3e38]),
)


def rigs(height, width):
    shortest = 0.5 if min(width, height) < MIN_CHECKED_SIDE else MIN_RELATIVE_FOCAL * min(width, height)
    typical = max(50, 2 * shortest)
    camera, fish = (Intrinsics(width, height, focal, focal, width / 2, height / 2) for focal in (typical, shortest))
    bent = Intrinsics(width, height, typical, typical, 0, height, "brown_conrady", (-0.4, 0.1, 0.01, -0.01, 0.02))
    yield None
    yield Rig(camera, camera, np.diag([-1, 1, -1]))  # facing backwards
    yield from (Rig(camera, camera, translation=(0.01, 0, z)) for z in (-0.001, -1, 1))
    yield from (Rig(*pair, translation=(0.05, 0, 0)) for pair in [(bent, camera), (camera, bent), (camera, fish)])


def odd_frames(sizes, with_every_rig):
    """Time mostly runs on, so that frames share their state, but it also stands still, leaps and goes backwards."""
    times = itertools.accumulate(itertools.cycle([0.03, 0.03, 0.03, 0, 0.03, -5, 0.03, 1e6]))
    colours = itertools.cycle([[0], [255], range(256)])
    for size in sizes:
        cases = list(itertools.product(rigs(*size), READINGS))
        for rig, values in [*(cases if with_every_rig else cases[4 :: 3 * len(READINGS) + 1]), (None, None)]:
            depth = None if values is None else RANDOM.permutation(np.resize(values, np.prod(size))).reshape(size)
            rgb = RANDOM.choice(np.uint8(next(colours)), (*size, 3))
            yield Frame(rgb, depth, rig=rig, timestamp=next(times))


def check(result):
    assert result.saliency.shape == result.depth.shape == result.rgb.shape[:2]
    assert result.overlay.shape[0] == len(result.rgb)
    assert np.isfinite(result.depth).all()
    assert result.depth.min() >= 0
    if "objects" in result.stages:
        json.dumps([salient_object.to_dict() for salient_object in result.objects], allow_nan=False)


def main(model, engine):
    def stream(frames, **options):
        # Warp's debug mode allows only one thread in its CPU kernels.
        slots, outputs = 1 if engine == "cpu" else 2, ["overlay", "depth"]
        if "large" in sys.argv:  # otherwise only the objects style and the table scene compute them, which is slow
            outputs.append("objects")
        return SaliencyStream(frames, model, engine, slots=slots, outputs=outputs, **options)

    count = 0
    for result in stream(odd_frames(SIZES, with_every_rig=True)):
        check(result)
        assert result.rgb.min() < 255 or result.saliency.min() > 0  # to the tiny model, unless a NaN has got in
        count += 1
    runs = [(SIZES, {"look": style, "near": 0.5, "far": 2}) for style in STYLES]
    runs.append((SIZES, {"scene": "table"}))
    for sizes, options in [*runs, (LARGE_SIZES if "large" in sys.argv else [], {})]:
        for result in stream(odd_frames(sizes, with_every_rig=False), **options):
            check(result)
            count += 1
    relative = [Frame(np.zeros((*size, 3), np.uint8), np.full(size, 255, np.uint8)) for size in SIZES]
    for result in stream(relative, look="panel"):
        check(result)
        count += 1
    print(count)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    logging.disable(logging.WARNING)  # these frames have no table
    main(*sys.argv[1:3])
