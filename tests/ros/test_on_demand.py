import pytest

from helpers.served import Replay, create_frame
from rgbd_saliency.ros.on_demand import OnDemandStream


@pytest.mark.parametrize("slots", [1, 3])
def test_on_demand_stream_computes_objects_only_while_needed(slots, engine, tiny_model_path):
    frames = [create_frame((32, 24, 96, 72), timestamp=index / 30) for index in range(80)]
    results = []

    def needs_objects():
        return 10 <= len(results) < 30

    options = {"model": tiny_model_path, "engine": engine, "slots": slots, "look": "objects"}
    with OnDemandStream(Replay(frames), needs_objects, [], **options) as stream:
        for result in stream:
            results.append(result)
            if len(results) == 55:
                stream.follow("nearest")
    has_objects = ["objects" in result.stages for result in results]
    assert [result.frame for result in results] == list(range(80))
    assert has_objects[:10] + has_objects[40:55] == [False] * 25
    assert has_objects[20:30] + has_objects[65:] == [True] * 25
    assert results[-1].target.id == results[25].objects[0].id
    assert len({result.saliency.tobytes() for result in results}) == 1
