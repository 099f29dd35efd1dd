import math
from random import Random

from rgbd_saliency.training.scenes.bank import TexturePools
from rgbd_saliency.training.scenes.objects import ObjectBuilder


def create_builder(seed=0):
    return ObjectBuilder(Random(seed), TexturePools(image_count=4), camera_pitch=0.5)


def get_instance_ids(builder):
    return [primitive[1] for primitive in builder.primitives]


def test_object_builder_gives_a_seat_no_instance_id():
    builder = create_builder()
    builder.add_seat((0, 0, 0), 0.5)
    assert set(get_instance_ids(builder)) == {0}
    builder.add_arm((0, 0, 0), 1)
    assert set(get_instance_ids(builder)) == {0, 1}


def test_object_builder_camouflages_an_arm():
    for seed in range(10):
        builder = create_builder(seed)
        builder.camouflage = 0.2, 0.4, 0.6
        builder.add_arm((0, 0, 0), 1)
        for *_, material in builder.primitives:
            assert math.isclose(material.colour[2], 3 * material.colour[0])


def test_object_builder_adds_objects_beside_desk_equipment():
    for seed in range(10):
        builder = create_builder(seed)
        builder.add_desk_equipment((1, 1), 0.2)
        equipment_count = max(get_instance_ids(builder))
        builder.add_objects(3, (1, 1), 0.05)
        assert 1 <= equipment_count <= max(get_instance_ids(builder)) - 3
