import numpy as np
import pytest

from helpers.frames import (
    assert_numbered,
    create_numbered_pair,
)
from helpers.image_directories import (
    EPOCH,
    write_files,
    write_sequence,
)
from rgbd_saliency.stream import ImageFolder, SaliencyError

TIMES = EPOCH + 0.9 + np.arange(12) / 30


@pytest.fixture
def tum_directory(tmp_path):
    """Depth runs 7 ms behind colour, begins a frame earlier, and is absent for the last frame."""
    for number in (-1, 0, 1, 2, 30):
        rgb, depth = create_numbered_pair(abs(number))
        time = 1305031102 + number / 30
        write_files(tmp_path, {f"rgb/{time:.6f}.png": rgb} if number >= 0 else {})
        write_files(tmp_path, {f"depth/{time + 0.007:.6f}.png": depth} if number < 30 else {})
    return tmp_path


def write_index(directory, kind, template="{}"):
    lines = [f"{path.stem} {kind}/{path.name}\n" for path in sorted((directory / kind).iterdir())]
    (directory / f"{kind}.txt").write_bytes(template.format("".join(["# timestamp filename\n", *lines])).encode())


@pytest.mark.parametrize(
    "resave",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
        lambda text: "Desk, second run\n" + text.replace("# ", "").replace(" ", "\t").replace("\n", "\n\n"),
        lambda text: text.replace(" ", ";") + ";\n",
        lambda text: text.replace("\n", " # checked\r"),
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
    ],
)
def test_tum_index_pairs_by_time_with_the_tum_scale(resave, tum_directory):
    for kind in ("rgb", "depth"):
        write_index(tum_directory, kind)
        index = (tum_directory / f"{kind}.txt").rename(tum_directory / f"{kind.upper()}.TXT")
        index.write_bytes(resave(index.read_text()).encode())
    source = ImageFolder(tum_directory)
    *frames, last = source.frames()
    assert_numbered(frames, range(3))
    assert (frames[1].name, frames[1].depth_scale, last.depth) == ("1305031102.033333", 1 / 5000, None)
    assert (frames[1].timestamp - 1305031102, frames[1].skew) == pytest.approx((1 / 30, 0.007), abs=1e-5)
    assert source.continuous
    assert next(ImageFolder(tum_directory, 0.001).frames()).depth_scale == 0.001


def test_tum_index_accepts_an_association_file(tum_directory):
    colours, depths = sorted((tum_directory / "rgb").iterdir()), sorted((tum_directory / "depth").iterdir())[1:]
    lines = [f"{d.stem} depth/{d.name} {c.stem} rgb/{c.name}" for c, d in zip(colours, depths, strict=False)]
    (tum_directory / "associations.txt").write_text("\n".join(lines))
    assert_numbered(ImageFolder(tum_directory).frames(), range(3))


def test_tum_index_rejects_an_empty_association_file(tum_directory):
    (tum_directory / "associations.txt").write_text("")
    with pytest.raises(SaliencyError, match="lists no images"):
        ImageFolder(tum_directory)


def test_image_folder_pairs_name_timestamps_without_an_index(tum_directory):
    frames = list(ImageFolder(tum_directory).frames())[:3]
    assert_numbered(frames, range(3))
    assert frames[0].depth_scale == 0.001


@pytest.mark.parametrize(
    ("line", "message"), [("1.5 rgb/missing.png", "missing.png, which does not"), ("1,5 a.png", "line 6")]
)
def test_tum_index_names_an_invalid_line(line, message, tum_directory):
    write_index(tum_directory, "depth")
    write_index(tum_directory, "rgb", "{}" + line)
    with pytest.raises(SaliencyError, match=message):
        ImageFolder(tum_directory)


def write_indexed_sequence(directory, times, colour_stems, depth_stems):
    names = {
        "rgb": [f"rgb/{stem}.png" for stem in colour_stems],
        "depth": [f"depth/{stem}.png" for stem in depth_stems],
    }
    indexes = {f"{kind}.txt": "".join(map("{} {}\n".format, times, names[kind])) for kind in names}
    return write_files(write_sequence(directory, *names.values()), indexes)


@pytest.mark.parametrize(
    ("times", "colour_stems", "depth_stems"),
    [
        (TIMES.astype(int), [f"{time:.6f}" for time in TIMES], [f"{time + 0.004:.6f}" for time in TIMES]),
        (["1.70000E+09"] * 12, range(12), range(12)),
        (TIMES.astype(int), range(12), range(105, 117)),
        (np.round(TIMES * 1000).astype(int), range(12), range(12)),
        (range(12), range(12), range(12)),
    ],
    ids=["rounded, timed names", "rounded, equal names", "rounded, in order", "milliseconds", "frame numbers"],
)
def test_tum_index_gives_each_frame_distinct_depth_and_time(times, colour_stems, depth_stems, tmp_path):
    frames = list(ImageFolder(write_indexed_sequence(tmp_path, times, colour_stems, depth_stems)).frames())
    assert_numbered(frames, range(12))
    np.testing.assert_allclose(np.diff([frame.timestamp for frame in frames]), 1 / 30, atol=1e-3)


def test_tum_index_rejects_rounded_times_that_cannot_be_paired(tmp_path):
    write_indexed_sequence(tmp_path, TIMES.astype(int), range(12), range(105, 117))
    (tmp_path / "depth.txt").write_text((tmp_path / "depth.txt").read_text().partition("\n")[2])
    with pytest.raises(SaliencyError, match=r"rgb\.txt are rounded"):
        ImageFolder(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_tum_index_names_the_file_and_utf8_for_other_encodings(encoding, tmp_path):
    index = write_indexed_sequence(tmp_path, [1.5], ["é"], ["é"]) / "rgb.txt"
    index.write_text("1.5 rgb/é.png\n", encoding)
    with pytest.raises(SaliencyError, match=r"rgb\.txt.*not UTF-8 text"):
        ImageFolder(tmp_path)
