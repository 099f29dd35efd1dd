import shutil
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers.frames import NumberedSource, create_numbered_pair
from helpers.served import create_frame
from rgbd_saliency.stream import DemoCamera, Frame, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import LabelFolder, MaskFolder, frame_folder


def test_mask_folder_names_files_by_frame_index(tiny_model_path, tmp_path):
    results = list(SaliencyStream(NumberedSource(3), tiny_model_path, sinks=[MaskFolder(tmp_path / "masks")]))
    paths = sorted((tmp_path / "masks").iterdir())
    assert [path.name for path in paths] == ["000000.png", "000001.png", "000002.png"]
    for path, result in zip(paths, results, strict=True):
        np.testing.assert_array_equal(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), result.saliency)


def test_mask_folder_rejects_directory_with_png_files(tmp_path):
    (tmp_path / "photo.PNG").touch()
    with pytest.raises(SaliencyError, match="`overwrite=True`"):
        MaskFolder(tmp_path)


@pytest.mark.parametrize("has_names", [True, False])
def test_mask_folder_replaces_its_masks_when_source_loops(has_names, tiny_model_path, tmp_path):
    frames = [Frame(*create_numbered_pair(n), index=n % 2, name="ab"[n % 2] if has_names else None) for n in range(6)]
    results = list(SaliencyStream(frames, tiny_model_path, sinks=[MaskFolder(tmp_path)]))
    for path, result in zip(sorted(tmp_path.iterdir()), results[-2:], strict=True):
        np.testing.assert_array_equal(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), result.saliency)


def test_mask_folder_overwrite_removes_only_unmodified_masks_of_earlier_runs(tiny_model_path, tmp_path):
    SaliencyStream(NumberedSource(6), tiny_model_path, sinks=[MaskFolder(tmp_path)]).run()
    shutil.copy(tmp_path / "000003.png", tmp_path / "copy.png")
    cv2.imwrite(tmp_path / "000004.png", 255 - cv2.imread(tmp_path / "000004.png", cv2.IMREAD_UNCHANGED))
    cv2.imwrite(tmp_path / "000099.png", np.zeros((48, 64), np.uint8))
    (tmp_path / "empty.png").touch()
    SaliencyStream(NumberedSource(0), tiny_model_path, sinks=[MaskFolder(tmp_path, overwrite=True)]).run()
    assert len(list(tmp_path.iterdir())) == 9
    SaliencyStream(NumberedSource(2), tiny_model_path, sinks=[MaskFolder(tmp_path, overwrite=True)]).run()
    assert {path.stem for path in tmp_path.iterdir()} == {"000000", "000001", "000004", "000099", "copy", "empty"}


def test_mask_folder_recognises_stored_mask_of_version_1(tiny_model_path, root, tmp_path):
    stale_path = Path(shutil.copy(root / "tests/fixtures/mask-1.png", tmp_path))
    with Image.open(stale_path) as image:
        assert image.text["rgbd-saliency"].startswith("mask 1 ")
    SaliencyStream(NumberedSource(1), tiny_model_path, sinks=[MaskFolder(tmp_path, overwrite=True)]).run()
    assert not stale_path.exists()


def test_mask_folder_write_error_fails_run(tiny_model_path, tmp_path):
    (tmp_path / "000002.png").mkdir()
    with pytest.raises(SaliencyError, match="Cannot write the masks"):
        SaliencyStream(NumberedSource(3), tiny_model_path, sinks=[MaskFolder(tmp_path, overwrite=True)]).run()


def test_mask_folder_counts_drops_without_blocking_live_source(tiny_model_path, tmp_path, monkeypatch):
    disk_ready, write_file = threading.Event(), frame_folder.write_atomically
    monkeypatch.setattr(
        frame_folder, "write_atomically", lambda *arguments: disk_ready.wait(30) and write_file(*arguments)
    )
    with SaliencyStream(DemoCamera((64, 48), 200), tiny_model_path, sinks=[MaskFolder(tmp_path)]) as stream:
        for _ in range(50):
            stream.read()
        assert list(tmp_path.iterdir()) == []
        disk_ready.set()
    dropped = stream.summary.drops["masks"]
    assert 0 < dropped == 50 - len(list(tmp_path.iterdir()))


def test_label_folder_writes_object_ids_in_16_bits(tiny_model_path, tmp_path):
    frames = [create_frame((8, 24, 56, 72), (80, 32, 112, 64)), create_frame(name="empty")]
    results = list(SaliencyStream(frames, tiny_model_path, sinks=[LabelFolder(tmp_path)], smooth=0))
    images = [cv2.imread(str(tmp_path / name), cv2.IMREAD_UNCHANGED) for name in ("000000.png", "empty.png")]
    assert images[0][48, [32, 68, 96]].tolist() == [1, 0, 2]
    for image, result in zip(images, results, strict=True):
        np.testing.assert_array_equal(image, result.labels, strict=True)
        assert image.dtype == np.uint16


def test_label_folder_recognises_stored_labels_of_version_1(tiny_model_path, root, tmp_path):
    stale_path = Path(shutil.copy(root / "tests/fixtures/labels-1.png", tmp_path))
    with Image.open(stale_path) as image:
        assert image.text["rgbd-saliency"].startswith("labels 1 ")
        assert np.unique(image).tolist() == [0, 1, 2]
    SaliencyStream(NumberedSource(1), tiny_model_path, sinks=[LabelFolder(tmp_path, overwrite=True)]).run()
    assert not stale_path.exists()


@pytest.mark.parametrize(("first", "second"), [(MaskFolder, LabelFolder), (LabelFolder, MaskFolder)])
def test_masks_and_labels_never_share_directory(first, second, tiny_model_path, tmp_path):
    with pytest.raises(SaliencyError, match="Give each its own name"):
        SaliencyStream(NumberedSource(1), tiny_model_path, sinks=[first(tmp_path, True), second(tmp_path, True)])
    SaliencyStream(NumberedSource(1), tiny_model_path, sinks=[first(tmp_path)]).run()
    with pytest.raises(SaliencyError, match=f"contains {first.drop_cause}, which the {second.drop_cause} would"):
        second(tmp_path, overwrite=True)
