"""Random scenes: table tops, floors, robot arms, people and objects in photographed rooms, and empty surfaces."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from ...rendering.description import MISS, Primitive, Scene
from .bank import THUMBNAIL_SIDE, Backdrop, Cutout, TexturePools, Window
from .objects import NO_TEXTURE, ObjectBuilder, Vector, sample_surface_material

KIND_WEIGHTS = {"table": 48, "floor": 8, "arm": 13, "people": 20, "room object": 4, "empty": 9}
PITCHES = {"table": (0.25, 1.55), "floor": (0.05, 0.7), "arm": (-0.05, 0.4), "empty": (0, 1.55)}  # radians, downwards
OBJECT_COUNTS = 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20
NO_TABLE = 1e-6, 1e-6
DESK_PROBABILITY = 0.3  # of a table
CAMOUFLAGE_PROBABILITY = 0.08  # of a table's or a floor's objects


def describe_scenes(
    seeds: Sequence[int], pools: TexturePools, kind: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Arrays of the renderer's `Scene` and `Primitive`. Each scene depends only on its seed and `pools`."""
    scenes: list[tuple] = []
    primitives: list[tuple] = []
    for seed in seeds:
        layout = SceneLayout(Random(seed), pools, kind)
        scenes.append((*layout.describe_scene(), len(primitives), len(layout.objects.primitives), seed % 2**30))
        primitives += layout.objects.primitives
    structs: Any = Scene, Primitive
    return np.array(scenes, structs[0].numpy_dtype()), np.array(primitives, structs[1].numpy_dtype())


class SceneLayout:
    """The camera looks along y, downwards by its pitch, at a point above the origin."""

    def __init__(self, rng: Random, pools: TexturePools, kind: str | None = None) -> None:
        self._rng, self._pools = rng, pools
        is_available = {"people": pools.people and pools.backdrops, "room object": pools.objects and pools.backdrops}
        weights = [weight * bool(is_available.get(kind, True)) for kind, weight in KIND_WEIGHTS.items()]
        self._kind = kind = kind or rng.choices([*KIND_WEIGHTS], weights)[0]
        self._pitch = rng.uniform(*PITCHES.get(kind, (0, 0)))
        self._distance = rng.uniform(0.45, 1.4) if kind == "table" else rng.uniform(0.8, 2.6)
        if kind == "empty" and rng.random() < 0.45:  # one surface fills the view, as a wall does
            self._pitch, self._distance = rng.uniform(1.25, 1.57), rng.uniform(0.6, 4)
        tangent = rng.uniform(0.33, 0.55)
        self._tangents = tangent * rng.choice((4 / 3, 4 / 3, 16 / 9)), tangent
        self._view = self._distance * tangent  # half the height of the view at the target
        self._target_z = self._view * rng.uniform(0.3, 0.9) * (kind != "table")
        self._table: Vector = NO_TABLE
        self._floor_z, self._back_wall_y, self._side_wall_x = 0.0, MISS, MISS
        self._backdrop: Backdrop | None = None
        self._backdrop_crop, self._backdrop_gain = rng.uniform(0.7, 1) * np.array([rng.choice((-1, 1)), 1]), 0.5
        self._materials = [sample_surface_material(rng, pools) for _ in range(3)]  # table, floor and wall
        self.objects = ObjectBuilder(rng, pools, self._pitch)
        if kind in ("table", "floor") and rng.random() < CAMOUFLAGE_PROBABILITY:
            self.objects.camouflage = self._materials[kind == "floor"].colour
        arrange = {"table": self._arrange_table, "arm": self._arrange_arm, "floor": self._arrange_floor}
        arrange.get(kind, self._arrange_walls if kind == "empty" else self._arrange_room)()

    def describe_scene(self) -> tuple[tuple, tuple, tuple]:
        """The renderer's `Camera`, `Lighting` and `Room`."""
        rng, uniform, view = self._rng, self._rng.uniform, self._view
        sine, cosine, roll = math.sin(self._pitch), math.cos(self._pitch), rng.gauss(0, 0.04)
        right = _scale_vector((math.cos(roll), -math.sin(roll) * sine, -math.sin(roll) * cosine), self._tangents[0])
        down = _scale_vector((-math.sin(roll), -math.cos(roll) * sine, -math.cos(roll) * cosine), self._tangents[1])
        camera = (0, -self._distance * cosine, self._target_z + self._distance * sine), (0, cosine, -sine), right, down
        light = uniform(-1, 1), uniform(-1.2, 0.6), uniform(0.6, 1.6)
        levels = uniform(0.35, 0.85), uniform(0.85, 1.5), uniform(0, 0.25)
        glare = (uniform(-view, view), uniform(-view, view), 0), view * uniform(0.15, 1), 0.7 * rng.random() ** 3
        lighting = _scale_vector(light, 1 / math.hypot(*light)), *levels, *glare
        backdrop = NO_TEXTURE
        if self._backdrop:
            backdrop = Window(self._backdrop.image, (0.5, 0.5), tuple(self._backdrop_crop / 2))
        table = self._table, uniform(-0.5, 0.5), rng.random() < 0.15
        walls = self._floor_z, self._back_wall_y, self._side_wall_x
        return camera, lighting, (*table, *walls, backdrop, self._backdrop_gain, *self._materials)

    def _arrange_table(self) -> None:
        rng, view = self._rng, self._view
        self._table, self._floor_z = (MISS, MISS), -rng.uniform(0.3, 0.9)
        if rng.random() < 0.65:
            self._table = view * rng.uniform(0.9, 2.4), view * rng.uniform(0.8, 2.4)
            if self._pools.backdrops and self._pitch < 0.9 and rng.random() < 0.7:
                self._choose_backdrop(1.0, self._distance + max(self._table) * rng.uniform(1, 2))
            elif rng.random() < 0.5:
                self._back_wall_y = self._table[1] * rng.uniform(0.8, 1.6)
        count = rng.choice(OBJECT_COUNTS)
        radius = view * rng.uniform(0.14, 0.6) * max(count, 3) ** -0.25
        extent = min(1.2 * view, 0.8 * self._table[0]), min(view * rng.uniform(0.8, 1.4), 0.8 * self._table[1])
        extent = extent[0], min(extent[1], self._back_wall_y - radius)
        if rng.random() < DESK_PROBABILITY:
            self.objects.add_desk_equipment(_scale_vector(extent, 1.15), view * rng.uniform(0.3, 0.6))
            count, radius = min(count, 8), min(radius, 0.2 * view)
        self.objects.add_objects(count, extent, radius)

    def _arrange_walls(self) -> None:
        rng = self._rng
        self._back_wall_y = self._view * rng.uniform(0.9, 4)
        if rng.random() < 0.5:
            self._side_wall_x = self._view * rng.choice((-1, 1)) * rng.uniform(0.9, 1.8)

    def _arrange_floor(self) -> None:
        rng, view = self._rng, self._view
        self._arrange_walls()
        count = rng.choice(OBJECT_COUNTS[:6])
        self.objects.add_objects(count, (0.9 * view, 0.8 * view), view * rng.uniform(0.12, 0.45) * count**-0.25)
        if self._pools.people and rng.random() < 0.35:
            person, half_height = rng.choice(self._pools.people), view * rng.uniform(0.5, 1)
            centre = view * rng.uniform(-0.8, 0.8), 0.5 * view, half_height * math.cos(self._pitch)
            self.objects.add_cutout(person, centre, half_height, (rng.uniform(0.5, 1),) * 3)

    def _arrange_arm(self) -> None:
        rng, view = self._rng, self._view
        if self._pools.backdrops:
            backdrop = self._choose_backdrop(rng.uniform(0.65, 1), self._distance * rng.uniform(1.15, 1.8))
            if rng.random() < 0.4:
                self.objects.camouflage = tuple(backdrop.mean_colour * rng.uniform(0.7, 1.4))
        else:
            self._arrange_walls()
        self.objects.add_arm((view * rng.uniform(-0.7, 0.7), 0, 0), view * rng.uniform(1, 2.4))
        if rng.random() < 0.6:
            self._table = view * rng.uniform(0.5, 1.8), view * rng.uniform(0.4, 1.2)
            self.objects.add_objects(rng.choice((0, 0, 1, 3)), _scale_vector(self._table, 0.8), 0.12 * view)

    def _arrange_room(self) -> None:
        """Cut-outs at the depth of a photographed room's contents, which may occlude them."""
        rng, is_people = self._rng, self._kind == "people"
        backdrop = self._choose_backdrop(0.5, rng.uniform(2, 4))
        for _ in range(rng.choice((1, 1, 1, 2, 2, 3))):
            cutout = rng.choice(self._pools.people if is_people else self._pools.objects)
            if cutout.is_cropped and rng.random() < 0.8:  # uncropped people are rarer
                cutout = min(rng.choices(self._pools.people, k=4), key=lambda other: other.is_cropped)
            self._place_in_room(cutout, backdrop, is_people)

    def _place_in_room(self, cutout: Cutout, backdrop: Backdrop, is_person: bool) -> None:
        """Sizes and positions are first drawn in units of half the view."""
        rng = self._rng
        is_seated = is_person and rng.random() < 0.35
        half_height = rng.uniform(0.25, 0.6 if is_seated else 1) if is_person else rng.uniform(0.15, 0.45)
        half_height /= max(1, cutout.aspect_ratio) ** 0.5
        x, y = rng.uniform(-0.8, 0.8), rng.uniform(-0.15, 0.45)
        if is_person and not is_seated and rng.random() < 0.25:  # passing close to the camera, and cropped by the view
            x, half_height = rng.choice((-1, 1)) * rng.uniform(0.55, 1), half_height * rng.uniform(1, 1.8)
        if cutout.is_cropped and not is_seated:
            y = 1.05 - half_height
        column, row = ((1 + self._backdrop_crop * (x, y)) * THUMBNAIL_SIDE / 2).astype(int).clip(1, THUMBNAIL_SIDE - 1)
        background = backdrop.inverse_depth[row - 1 : row + 1, column - 1 : column + 1].max() * self._backdrop_gain
        z = 1 / (max(background, 0.15) * (1.03 + 0.8 * rng.random() ** 2))
        centre = x * z * self._tangents[0], z - self._distance, self._target_z - y * z * self._tangents[1]
        colour_cast = (backdrop.mean_colour + 0.05) / (backdrop.mean_colour.mean() + 0.05)
        tint = tuple(rng.uniform(0.35, 1.05) * colour_cast ** rng.uniform(0.3, 1))
        half_height *= z * self._tangents[1]
        self.objects.add_cutout(cutout, centre, half_height, tint)
        if is_seated:
            self.objects.add_seat(centre, half_height)

    def _choose_backdrop(self, quantile: float, distance: float) -> Backdrop:
        """Scales a room so that `quantile` of it lies beyond `distance`."""
        self._backdrop = self._rng.choice(self._pools.backdrops)
        values = np.sort(self._backdrop.inverse_depth, axis=None)
        self._backdrop_gain = 1 / (distance * max(values[int(quantile * (values.size - 1))], 0.1))
        return self._backdrop


def _scale_vector(vector: Vector, factor: float) -> Vector:
    return tuple(factor * value for value in vector)
