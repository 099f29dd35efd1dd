import threading

import pytest

from helpers.frames import CollectingSink, ManualSource, NumberedSource, decode_frame_number
from helpers.waiting import wait_until
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.inference import processor
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig


class FailingSource(NumberedSource):
    name = "failing"

    def frames(self):
        yield from super().frames()
        raise OSError("cable")


@pytest.mark.integration
def test_sources_share_only_the_engine(tiny_model_path, engine, monkeypatch):
    def sources():
        return [
            NumberedSource(40),
            NumberedSource(25, create_d435_like_rig(40, 24)),
            NumberedSource(40, continuous=False),
        ]

    alone = [
        [result.saliency.tobytes() for result in SaliencyStream(source, tiny_model_path, engine)]
        for source in sources()
    ]
    engines, open_engine, sink = [], processor.open_engine, CollectingSink()
    monkeypatch.setattr(
        processor, "open_engine", lambda *arguments: engines.append(arguments) or open_engine(*arguments)
    )
    results = list(stream := SaliencyStream(sources(), tiny_model_path, engine, sinks=[sink]))
    names = ["source", "source-2", "source-3"]
    assert [[result.saliency.tobytes() for result in results if result.camera == name] for name in names] == alone
    assert [stream.summaries[name].frames for name in names] == [40, 25, 40]
    assert (len(engines), stream.summary.frames, len(sink.frames)) == (1, 105, 105)


def test_stream_continues_after_one_source_fails(tiny_model_path, caplog):
    stream = SaliencyStream([FailingSource(3), NumberedSource(60)], tiny_model_path)
    assert stream.run().frames == 63
    assert stream.states == {"failing": "failed", "source": "ended"}
    assert (stream.state, str(stream.errors["failing"])) == ("failed", "cable")
    assert "failing has failed, and the other sources continue: cable" in caplog.text


def test_stream_raises_after_all_sources_fail(tiny_model_path):
    with pytest.raises(OSError, match="cable"):
        SaliencyStream([FailingSource(3), FailingSource(9)], tiny_model_path).run()


def test_read_times_out_during_stall_without_repeating_results(tiny_model_path):
    source = ManualSource()
    with SaliencyStream(source, tiny_model_path) as stream:
        assert (stream.read(0), stream.state) == (None, "starting")
        for number in range(2):
            source.crank.release()
            assert stream.read(30).frame == number
            assert (stream.read(0.35), stream.state, stream.ended) == (None, "stalled", False)
    assert (stream.read(), stream.state, stream.ended) == (None, "ended", True)


def test_read_returns_newest_frame_to_slow_reader(tiny_model_path, engine):
    source = ManualSource()
    with SaliencyStream(source, tiny_model_path, engine) as stream:
        stream.read(0)
        for burst in range(1, 6):
            source.crank.release(20)
            wait_until(lambda burst=burst: sum(stream.summary.drops.values()) == 19 * burst)
            result = stream.read(30)
            assert result.frame == decode_frame_number(result.rgb) == 20 * burst - 1
            assert result.age > result.latency


def test_read_ends_when_another_thread_closes(tiny_model_path):
    stream = SaliencyStream(ManualSource(), tiny_model_path)
    closer = threading.Timer(0.2, stream.close)
    closer.start()
    assert list(stream) == []
    closer.join()
