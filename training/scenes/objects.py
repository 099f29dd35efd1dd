"""Random materials, and random objects made of the renderer's primitives. Lengths are in metres."""

import colorsys
import math
from random import Random
from typing import NamedTuple

from ...rendering.description import (
    BOWL,
    BOX,
    CHECKS,
    CUP,
    CUTOUT,
    CYLINDER,
    ELLIPSOID,
    GRAIN,
    NO_IMAGE,
    SPECKLE,
    STRIPES,
    TILES,
    TORUS,
)
from .bank import Cutout, TexturePools, Window

Vector = tuple[float, ...]
NO_TEXTURE = Window(NO_IMAGE, (0, 0), (0, 0))
RIGHT_ANGLE = math.pi / 2


class Material(NamedTuple):
    """The fields of the renderer's `Material`."""

    colour: Vector
    second_colour: Vector
    texture: Window = NO_TEXTURE
    gloss: float = 0.0
    pattern: int = GRAIN
    frequency: float = 1.0
    contrast: float = 0.0


def sample_grey(rng: Random, darkest: float, brightest: float) -> Vector:
    return colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.12), rng.uniform(darkest, brightest))


def sample_colour(rng: Random) -> Vector:
    draw = rng.random()
    if draw < 0.45:
        return sample_grey(rng, 0.02, 0.2) if draw < 0.17 else sample_grey(rng, 0.45, 1)
    return colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.2, 0.95), rng.uniform(0.25, 1))


def sample_object_material(rng: Random, pools: TexturePools, texture_probability: float) -> Material:
    colour = sample_colour(rng)
    image = rng.randrange(pools.image_count) if rng.random() < texture_probability else NO_IMAGE
    window = Window(image, (rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7)), (rng.uniform(0.08, 0.4),) * 2)
    band_colour = sample_colour(rng) if rng.random() < 0.35 else colour
    return Material(colour, band_colour, window, rng.random() ** 2, SPECKLE, rng.uniform(5, 60), rng.random() ** 4 / 2)


def sample_surface_material(rng: Random, pools: TexturePools) -> Material:
    """For a table, a floor or a wall: wood, paint, a photograph's background, or a printed pattern."""
    wood = colorsys.hsv_to_rgb(rng.uniform(0.0, 0.13), rng.uniform(0.15, 0.7), rng.uniform(0.2, 0.95))
    colour, gloss = wood if rng.random() < 0.45 else sample_colour(rng), 0.3 * rng.random()
    if pools.surfaces and rng.random() < 0.22:
        return Material(colour, colour, rng.choice(pools.surfaces), gloss, frequency=rng.uniform(1, 30))
    pattern = rng.choices((GRAIN, SPECKLE, CHECKS, STRIPES, TILES), (10, 6, 2, 1, 2))[0]
    if pattern in (GRAIN, SPECKLE):
        return Material(colour, colour, NO_TEXTURE, gloss, pattern, rng.uniform(4, 40), 0.7 * rng.random() ** 2)
    frequency, contrast = 3 * 20 ** rng.random(), min(1, rng.uniform(0.1, 1.5))
    return Material(colour, sample_colour(rng), NO_TEXTURE, gloss, pattern, frequency, contrast)


def create_quaternion(yaw: float, tilt: float = 0.0) -> Vector:
    """A rotation by `tilt` about x and then by `yaw` about z, as x, y, z, w."""
    sin_yaw, cos_yaw, sin_tilt, cos_tilt = math.sin(yaw / 2), math.cos(yaw / 2), math.sin(tilt / 2), math.cos(tilt / 2)
    return cos_yaw * sin_tilt, sin_yaw * sin_tilt, sin_yaw * cos_tilt, cos_yaw * cos_tilt


class ObjectBuilder:
    """Collects `primitives`, as tuples of the renderer's fields. Each object gets the next instance id, from 1.

    The method for each kind takes the object's radius, builds it at the current position, and returns its height.
    While `camouflage` is a colour, objects resemble it, so that mostly their depth reveals them.
    """

    def __init__(self, rng: Random, pools: TexturePools, camera_pitch: float) -> None:
        self.primitives: list[tuple] = []
        self._rng, self._pools, self._camera_pitch = rng, pools, camera_pitch
        self.camouflage: Vector | None = None
        self._object_count, self._instance_id, self._position, self._yaw = 0, 0, (0.0, 0.0, 0.0), 0.0
        self._placed: list[Vector] = []  # x, y, radius and top
        self._weights = {
            self._add_box: 5,
            self._add_slab: 3,
            self._add_stacks: 4,
            self._add_can: 4,
            self._add_ball: 2.5,
            self._add_bowl: 2,
            self._add_mug: 1.5,
            self._add_tool: 5,
            self._add_bent_rod: 1.5,
            self._add_ring: 0.4,
            self._add_computer: 1.5,
            self._add_standing_cutout: 5 * bool(pools.objects),
        }

    def add_objects(self, count: int, extent: Vector, radius: float) -> None:
        """Scatters or piles up to `count` objects on z = 0, within `extent` of the origin in x and y."""
        rng, is_pile = self._rng, self._rng.random() < 0.35
        placed, count = self._placed, count + len(self._placed)
        for _ in range(4 * (count - len(placed))):
            size = radius * rng.uniform(0.55, 1.5) * (1.8 if rng.random() < 0.06 else 1)
            x, y = rng.uniform(-1, 1) * extent[0], rng.uniform(-1, 1) * extent[1]
            if is_pile and placed:
                base_x, base_y, base_size, _ = rng.choice(placed)
                angle, gap = rng.uniform(0, math.tau), (size + base_size) * rng.uniform(0.1, 0.9)
                x, y = base_x + gap * math.cos(angle), base_y + gap * math.sin(angle)
            spacing = 0.45 if is_pile else 0.8
            tops = [other[3] for other in placed if math.dist((x, y), other[:2]) < (size + other[2]) * spacing]
            if not tops or (is_pile and max(tops) < 2.5 * radius):
                self._begin_object((x, y, base_z := max(tops, default=0)), rng.uniform(0, math.tau))
                add_object = rng.choices([*self._weights], [*self._weights.values()])[0]
                placed.append((x, y, size, base_z + add_object(size)))
            if len(placed) == count:
                return

    def add_desk_equipment(self, extent: Vector, radius: float) -> None:
        """Computers, mostly along the far and side edges of `extent` where the view crops them, and large books."""
        rng, uniform = self._rng, self._rng.uniform
        for is_computer in [True] * rng.randint(1, 4) + [False] * rng.randint(0, 3):
            x, y = uniform(-1, 1), uniform(-1, 1)
            if is_computer and rng.random() < 0.7:
                x, y = math.copysign(abs(x) ** 0.5, x), uniform(0.2, 1.1)
            x, y, size = x * extent[0], y * extent[1], radius * uniform(0.7, 1.2)
            if all(math.dist((x, y), other[:2]) > 0.8 * (size + other[2]) for other in self._placed):
                self._begin_object((x, y, 0), rng.gauss(0, 0.6))
                self._placed.append(
                    (x, y, size, self._add_computer(0.6 * size) if is_computer else self._add_book(size))
                )

    def add_arm(self, base: Vector, reach: float) -> None:
        """A robot arm of four to seven links."""
        rng = self._rng
        body, joint = self._sample_material(0.05), self._sample_material(0)
        if rng.random() < 0.6 and not self.camouflage:
            body = body._replace(colour=sample_grey(rng, 0.3, 1))
        self._begin_object(base, rng.uniform(0, math.tau))
        tilt, radius, bend = 0.0, reach * rng.uniform(0.035, 0.08), rng.uniform(0.3, 1.4)
        for _ in range(rng.randint(4, 7)):
            half_length = reach * rng.uniform(0.06, 0.18)
            offset = 0, -half_length * math.sin(tilt), half_length * math.cos(tilt)
            shape, rounding = BOX if rng.random() < 0.15 else CYLINDER, radius * rng.uniform(0.2, 0.9)
            self._add_primitive(shape, offset, (radius, radius, half_length), body, rounding, tilt)
            self._position = self._transform_offset([2 * length for length in offset])
            half_size = radius * 1.1, radius * 1.1, radius * rng.uniform(1, 1.7)
            self._add_primitive(
                CYLINDER, (0, 0, 0), half_size, rng.choice((body, joint)), rounding, RIGHT_ANGLE, RIGHT_ANGLE
            )
            tilt, radius = min(tilt + bend * rng.uniform(-0.5, 1), 3.0), radius * rng.uniform(0.8, 1)
            self._yaw += rng.uniform(-0.4, 0.4)

    def add_cutout(self, cutout: Cutout, centre: Vector, half_height: float, tint: Vector) -> None:
        """A photographed object or person that faces the camera."""
        self._begin_object(centre, 0)
        self._add_cutout(cutout, 0, half_height, tint)

    def add_seat(self, centre: Vector, half_height: float) -> None:
        """A chair or a sofa, which is not salient, around a person of `half_height` at `centre`."""
        rng, uniform = self._rng, self._rng.uniform
        self._begin_object(centre, uniform(-1, 1) * rng.choice((0.6, math.pi)), is_salient=False)
        material = self._sample_material(0.15)
        half_width, thickness = half_height * rng.choice((uniform(0.35, 0.6), uniform(0.5, 2))), 0.1 * half_height
        back, seat_z, half_length = (
            half_height * uniform(0.3, 0.6),
            half_height * uniform(-0.9, -0.5),
            0.4 * half_height,
        )
        shift, rounding = uniform(-0.6, 0.6) * half_width, thickness * uniform(0.3, 1)
        self._add_primitive(BOX, (shift, half_length, seat_z + back), (half_width, thickness, back), material, rounding)
        self._add_primitive(BOX, (shift, 0, seat_z), (half_width, half_length, thickness), material, rounding)
        width = thickness * rng.choice((0.3, 1.2))  # of legs, or of a sofa's sides
        for side in (-1, 1):
            offset = shift + side * half_width, 0, seat_z - 0.15 * half_height
            self._add_primitive(BOX, offset, (width, 3 * width, 0.45 * half_height), material, 0.5 * width)

    def _begin_object(self, position: Vector, yaw: float, is_salient: bool = True) -> None:
        self._object_count += is_salient
        self._instance_id, self._position, self._yaw = self._object_count * is_salient, position, yaw

    def _transform_offset(self, offset: Vector | list[float]) -> Vector:
        (x, y, z), sine, cosine = self._position, math.sin(self._yaw), math.cos(self._yaw)
        return x + offset[0] * cosine - offset[1] * sine, y + offset[0] * sine + offset[1] * cosine, z + offset[2]

    def _add_primitive(
        self,
        shape: int,
        offset: Vector,
        half_size: Vector,
        material: Material,
        rounding: float = 0.0,
        tilt: float = 0.0,
        yaw: float = 0.0,
    ) -> None:
        """`offset` and `yaw` are relative to the current object."""
        centre, rotation = self._transform_offset(offset), create_quaternion(self._yaw + yaw, tilt)
        self.primitives.append((shape, self._instance_id, centre, rotation, half_size, rounding, material))

    def _sample_material(self, texture_probability: float) -> Material:
        material = sample_object_material(self._rng, self._pools, 0 if self.camouflage else texture_probability)
        if self.camouflage is None:
            return material
        brightness = self._rng.uniform(0.8, 1.25)
        colour = tuple(brightness * channel for channel in self.camouflage)
        return material._replace(colour=colour, second_colour=colour)

    def _add_box(self, radius: float, half_height: float | None = None) -> float:
        uniform = self._rng.uniform
        half_height = half_height or radius * uniform(0.3, 1.4)
        half_size = radius * uniform(0.6, 1), radius * uniform(0.25, 0.8), half_height
        rounding = min(half_size) * self._rng.random() ** 3
        self._add_primitive(BOX, (0, 0, half_height), half_size, self._sample_material(0.7), rounding)
        return 2 * half_height

    def _add_slab(self, radius: float) -> float:
        return self._add_box(radius, radius * self._rng.uniform(0.02, 0.2))

    def _add_book(self, radius: float) -> float:
        uniform = self._rng.uniform
        half_size = radius * uniform(0.5, 0.65), radius * uniform(0.65, 0.85), radius * uniform(0.015, 0.12)
        self._add_primitive(BOX, (0, 0, half_size[2]), half_size, self._sample_material(0.6))
        return 2 * half_size[2]

    def _add_stacks(self, radius: float) -> float:
        """Adjacent stacks of nearly aligned boxes and cans, each a separate object with almost no depth step."""
        rng, uniform = self._rng, self._rng.uniform
        widths = [radius * uniform(0.3, 0.9) for _ in range(rng.choice((1, 1, 2, 2, 3)))]
        yaw, tops, thickness = self._yaw, [], radius * uniform(0.25, 0.8)
        offsets = ((2 * sum(widths[:index]) + width - sum(widths), 0, 0) for index, width in enumerate(widths))
        for (x, y, base_z), width in zip([*map(self._transform_offset, offsets)], widths, strict=True):
            top, shared_material = 0.0, self._sample_material(0.8)
            for _ in range(rng.choice((1, 2, 2, 3))):
                jitter_x, jitter_y = (0.2 * radius * uniform(-1, 1) ** 3 for _ in range(2))
                self._begin_object((x + jitter_x, y + jitter_y, base_z + top), yaw + 0.8 * uniform(-1, 1) ** 5)
                is_can, half_height = rng.random() < 0.2, radius * uniform(0.12, 0.65)
                half_width = width * (1 - 0.4 * rng.random() ** 2)
                half_size = half_width, half_width if is_can else thickness * uniform(0.75, 1.2), half_height
                material = shared_material if rng.random() < 0.15 else self._sample_material(0.8)
                rounding = min(half_size) * uniform(0.02, 0.2)
                self._add_primitive(CYLINDER if is_can else BOX, (0, 0, half_height), half_size, material, rounding)
                top += 2 * half_height
            tops.append(top)
        return max(tops)

    def _add_can(self, radius: float) -> float:
        """Upright or lying, and half of the upright ones with a bottle's neck."""
        rng, material = self._rng, self._sample_material(0.6)
        width, half_height = radius * rng.uniform(0.3, 0.7), radius * rng.uniform(0.6, 1.7)
        rounding = min(width, half_height) * rng.uniform(0.05, 0.7)
        if rng.random() < 0.25:
            self._add_primitive(CYLINDER, (0, 0, width), (width, width, radius), material, rounding, RIGHT_ANGLE)
            return 2 * width
        self._add_primitive(CYLINDER, (0, 0, half_height), (width, width, half_height), material, rounding)
        if rng.random() < 0.5:
            neck = width * rng.uniform(0.3, 0.6)
            half_size = neck, neck, half_height * rng.uniform(0.2, 0.6)
            self._add_primitive(CYLINDER, (0, 0, 2 * half_height), half_size, self._sample_material(0), neck * 0.2)
        return 2 * half_height

    def _add_ball(self, radius: float) -> float:
        width = radius * self._rng.uniform(0.35, 0.7)
        half_size = width * self._rng.uniform(1, 1.6), width, width * self._rng.uniform(0.6, 1.1)
        self._add_primitive(ELLIPSOID, (0, 0, half_size[2]), half_size, self._sample_material(0.2))
        return 2 * half_size[2]

    def _add_bowl(self, radius: float) -> float:
        height, material = radius * self._rng.uniform(0.12, 0.8), self._sample_material(0.2)
        if self._rng.random() < 0.4:
            material = material._replace(colour=sample_grey(self._rng, 0.7, 1))
        self._add_primitive(BOWL, (0, 0, height), (radius, radius, height), material, 0.003)
        return height

    def _add_mug(self, radius: float) -> float:
        width, material = radius * self._rng.uniform(0.4, 0.7), self._sample_material(0.4)
        half_height = width * self._rng.uniform(0.9, 1.6)
        self._add_primitive(CUP, (0, 0, half_height), (width, width, half_height), material)
        if self._rng.random() < 0.6:
            half_size = 0.7 * half_height, 0.7 * half_height, 0.12 * half_height
            self._add_primitive(TORUS, (width, 0, half_height), half_size, material, tilt=RIGHT_ANGLE)
        return 2 * half_height

    def _add_tool(self, radius: float) -> float:
        """A pen, or a handle with a head or with the rings of scissors."""
        rng, material = self._rng, self._sample_material(0.15)
        width, draw = radius * rng.uniform(0.05, 0.16), rng.random()
        self._add_primitive(CYLINDER, (0, 0, width), (width, width, 1.1 * radius), material, 0.8 * width, RIGHT_ANGLE)
        head_material = rng.choice((material, self._sample_material(0)))
        if draw < 0.5:
            half_size = radius * rng.uniform(0.12, 0.35), radius * rng.uniform(0.2, 0.5), 0.8 * width
            self._add_primitive(rng.choice((BOX, ELLIPSOID)), (0, radius, width), half_size, head_material, 0.3 * width)
        elif draw < 0.65:
            for side in (-0.25, 0.25):
                half_size = 0.3 * radius, 0.3 * radius, 0.06 * radius
                self._add_primitive(TORUS, (side * radius, radius, width), half_size, head_material)
        return 2 * width

    def _add_bent_rod(self, radius: float) -> float:
        rng, material = self._rng, self._sample_material(0.1)
        width, bend = radius * rng.uniform(0.1, 0.25), rng.uniform(0.2, 0.7)
        for side in (-1, 0, 1):
            offset = -0.25 * radius * math.sin(bend) * abs(side), 0.25 * radius * (1 + math.cos(bend)) * side, width
            half_size = width, width, 0.25 * radius + width
            self._add_primitive(CYLINDER, offset, half_size, material, 0.95 * width, RIGHT_ANGLE, side * bend)
        return 2 * width

    def _add_ring(self, radius: float) -> float:
        width = radius * self._rng.uniform(0.5, 0.9)
        thickness = width * self._rng.uniform(0.1, 0.27)
        self._add_primitive(TORUS, (0, 0, thickness), (width, width, thickness), self._sample_material(0.3))
        return 2 * thickness

    def _add_computer(self, radius: float) -> float:
        """A keyboard, a laptop or a monitor."""
        rng, width = self._rng, radius * self._rng.uniform(1.3, 2.4)
        case = sample_grey(rng, 0.02, 0.2) if rng.random() < 0.6 else sample_grey(rng, 0.4, 1)
        keys = Material(case, sample_grey(rng, 0, 0.7), pattern=TILES, frequency=8 / width, contrast=rng.random())
        screen = self._sample_material(0.3)._replace(colour=(dark := sample_grey(rng, 0, 0.12)), second_colour=dark)
        kind, thickness, self._yaw = rng.choice(("keyboard", "laptop", "monitor")), 0.03 * width, rng.gauss(0, 0.7)
        length, height, lean = width * (0.68 if kind == "laptop" else 0.35), 0.62 * width, rng.uniform(0, 0.5)
        if kind == "monitor":
            self._add_primitive(BOX, (0, 0, thickness), (length, 0.7 * length, thickness), Material(case, case))
            self._add_primitive(BOX, (0, 0.1 * width, length), (0.1 * width, thickness, length), Material(case, case))
            self._add_primitive(BOX, (0, 0, length + height), (width, height, thickness), screen, tilt=RIGHT_ANGLE)
            return length + 2 * height
        self._add_primitive(BOX, (0, 0, thickness), (width, length, thickness), keys, 0.5 * thickness)
        if kind == "laptop":
            offset = 0, length + height * math.sin(lean), height * math.cos(lean)
            self._add_primitive(BOX, offset, (width, height, 0.5 * thickness), screen, tilt=RIGHT_ANGLE - lean)
        return 2 * thickness

    def _add_standing_cutout(self, radius: float) -> float:
        cutout, self._yaw = self._rng.choice(self._pools.objects), self._rng.uniform(-0.4, 0.4)
        half_height = radius * self._rng.uniform(0.9, 1.4) / max(1, cutout.aspect_ratio)
        centre_z = 0.25 * radius + half_height * math.cos(self._camera_pitch)
        self._add_cutout(cutout, centre_z, half_height, (self._rng.uniform(0.6, 1.1),) * 3)
        return radius

    def _add_cutout(self, cutout: Cutout, centre_z: float, half_height: float, tint: Vector) -> None:
        image, centre, (half_width, half_rows) = cutout.window
        texture = Window(image, centre, (half_width * self._rng.choice((-1, 1)), half_rows))
        width = half_height * cutout.aspect_ratio
        half_size = width, half_height, 0.35 * min(width, half_height)  # the last is its relief
        material = Material(tint, tint, texture)
        self._add_primitive(CUTOUT, (0, 0, centre_z), half_size, material, tilt=RIGHT_ANGLE - self._camera_pitch)
