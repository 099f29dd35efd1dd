"""Seeded sequences for the tracking benchmark. Solid 1 is the target, and times are in seconds."""

import colorsys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from ..calibration.pose import Pose
from .tabletop import (
    TEXTURE_COUNT,
    Material,
    Rendering,
    Room,
    Solid,
    create_camera_pose,
    create_intrinsics,
    create_upright_pose,
    render_solids,
)

TARGET_ID = 1
ROOM = Room(table_size=(2.4, 1.2))
CAMERA_POSE = create_camera_pose((0.0, -0.72, 0.36), (0.0, 0.0, 0.04))
OUTSIDE_X = 0.62  # beyond the camera's view
SCREEN_Y = -0.14
SIMILAR_HUE_SHIFT, SIMILAR_SCALE = 30 / 360, 1.4


class Actor(NamedTuple):
    """`solid` moves along x through `keyframes` of time and position, at a constant `y`."""

    solid: Solid
    y: float
    keyframes: Sequence[tuple[float, float]]

    def get_solid(self, seconds: float) -> Solid:
        position = interpolate_keyframes(self.keyframes, seconds), self.y, self.solid.size_m[2] / 2
        return replace(self.solid, pose=Pose(position, self.solid.pose.quaternion))


class Scenario(NamedTuple):
    seconds: float
    actors: list[Actor]
    get_camera_pose: Callable[[float], Pose] = lambda _: CAMERA_POSE
    has_camera_pose: bool = False
    merged_seconds: tuple[float, float] = (0.0, 0.0)  # while the true labels give solids 1 and 2 as one object

    def render_frames(self, fps: float, size: tuple[int, int]) -> Iterator[Rendering]:
        for index in range(round(self.seconds * fps)):
            yield self.render_frame(index / fps, size)

    def render_frame(self, seconds: float, size: tuple[int, int]) -> Rendering:
        solids, pose = [actor.get_solid(seconds) for actor in self.actors], self.get_camera_pose(seconds)
        camera = create_intrinsics(*size)
        return render_solids(solids, pose, camera, seconds, room=ROOM, has_camera_pose=self.has_camera_pose)


def interpolate_keyframes(keyframes: Sequence[tuple[float, float]], seconds: float) -> float:
    """Linear, with each change of speed spread over 0.4 s."""
    times, values = np.transpose(keyframes)
    return float(np.interp(seconds + np.linspace(-0.2, 0.2, 41), times, values).mean())


def create_scenario(name: str, seed: int) -> Scenario:
    """Two other solids stand behind the action."""
    rng = Random(f"{name} {seed}")
    scenario = SCENARIOS[name](rng, _sample_solid(rng, TARGET_ID))
    bystanders = [Actor(_sample_solid(rng, 8 + index), 0.3, [(0, x)]) for index, x in enumerate((-0.4, 0.4))]
    return scenario._replace(actors=scenario.actors + bystanders)


def _sample_solid(rng: Random, solid_id: int) -> Solid:
    shape, side = rng.choice(("box", "cylinder", "ball")), rng.uniform(0.06, 0.08)
    size = side, side, side * (1 if shape == "ball" else rng.uniform(1, 1.5))
    colour = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.5, 0.9), rng.uniform(0.5, 0.95))
    material = Material(colour, rng.randrange(TEXTURE_COUNT) if rng.random() < 0.4 else None)
    return Solid(solid_id, shape, create_upright_pose(0, 0, 0, rng.uniform(-0.3, 0.3)), size, material)


def _create_screen(rng: Random, width: float, keyframes: Sequence[tuple[float, float]] = ((0, 0),)) -> Actor:
    colour = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.5), rng.uniform(0.4, 0.9))
    return Actor(Solid(7, "box", Pose(), (width, 0.02, 0.22), Material(colour)), SCREEN_Y, keyframes)


def _create_occlusion(rng: Random, target: Solid) -> Scenario:
    """A screen covers the target for 6 s. Meanwhile an identical solid enters the view."""
    side = rng.choice((-1, 1))
    screen = _create_screen(rng, 0.16, [(0.4, 0.24 * side), (1.4, 0), (7.4, 0), (8.4, 0.24 * side)])
    twin = Actor(replace(target, id=2), 0.05, [(3, -OUTSIDE_X * side), (4.5, -0.32 * side)])
    return Scenario(9, [Actor(target, 0, [(0, 0)]), screen, twin])


def _create_hidden_motion(rng: Random, target: Solid) -> Scenario:
    """The target moves behind a screen for 6 s, and emerges on either side."""
    keyframes = [(0, -0.34), (1.6, -0.1), (4, rng.uniform(-0.1, 0.1)), (7.4, 0), (9, rng.choice((-0.34, 0.34)))]
    return Scenario(9.4, [Actor(target, 0, keyframes), _create_screen(rng, 0.28)])


def _create_crossing(rng: Random, target: Solid) -> Scenario:
    """Identical solids pass as closely as they can, with either one in front."""
    seconds, y = rng.uniform(2, 3.5), rng.choice((-1.3, 1.3)) * target.size_m[1]
    first = Actor(target, 0, [(0, -0.25), (seconds, 0.25)])
    return Scenario(seconds, [first, Actor(replace(target, id=2), y, [(0, 0.25), (seconds, -0.25)])])


def _create_hidden_crossing(rng: Random, target: Solid) -> Scenario:
    """Identical solids pass behind a screen."""
    first = Actor(target, 0, [(0, -0.3), (4, 0.3)])
    second = Actor(replace(target, id=2), 1.3 * target.size_m[1], [(0, 0.3), (rng.uniform(3, 4), -0.3)])
    return Scenario(4, [first, second, _create_screen(rng, 0.2)])


def _create_merge(rng: Random, target: Solid) -> Scenario:
    """Identical solids meet, rest side by side for 2 s, and return."""
    gap, x = 0.6 * target.size_m[0], rng.uniform(0.15, 0.25)
    keyframes = [(0, x), (1.2, gap), (3.2, gap), (4.4, x)]
    actors = [Actor(target, 0, [(t, -x) for t, x in keyframes]), Actor(replace(target, id=2), 0, keyframes)]
    return Scenario(4.4, actors, merged_seconds=(0.95, 3.45))


def _create_split(rng: Random, target: Solid) -> Scenario:
    """The target passes behind a pole, which divides it in two."""
    return Scenario(4, [Actor(target, 0, [(0, -0.16), (4, 0.16)]), _create_screen(rng, rng.uniform(0.012, 0.025))])


def _create_reentry(rng: Random, target: Solid) -> Scenario:
    """The target leaves the view for 4 s, while an identical solid stays."""
    side = rng.choice((-1, 1))
    keyframes = [(0, 0.2 * side), (1.6, OUTSIDE_X * side), (5, OUTSIDE_X * side), (6.8, 0.1 * side)]
    return Scenario(7, [Actor(target, 0, keyframes), Actor(replace(target, id=2), 0.05, [(0, -0.2 * side)])])


def _create_substitution(rng: Random, target: Solid) -> Scenario:
    """A solid of another hue or size emerges where the target vanished. The target returns later."""
    colour = target.material.colour
    target, (hue, saturation, value) = replace(target, material=Material(colour)), colorsys.rgb_to_hsv(*colour)
    if rng.random() < 0.5:
        material = Material(colorsys.hsv_to_rgb((hue + SIMILAR_HUE_SHIFT) % 1, saturation, value))
        similar = replace(target, id=2, material=material)
    else:
        scale = SIMILAR_SCALE ** rng.choice((-1, 1))
        similar = replace(target, id=2, size_m=tuple(scale * side for side in target.size_m))
    first = Actor(target, -0.05, [(0, -0.3), (1.6, 0.06), (5, 0.06), (6.2, 0.3)])
    second = Actor(similar, 0.05, [(2, -0.06), (3.4, -0.3)])
    return Scenario(6.6, [first, second, _create_screen(rng, 0.26)])


def _create_moving_camera(rng: Random, target: Solid) -> Scenario:
    """The camera moves around three identical solids in a row, turns away for 2 s, and turns back."""
    side, spacing = rng.choice((-1, 1)), rng.uniform(0.13, 0.18)

    def get_camera_pose(seconds: float) -> Pose:
        x = side * interpolate_keyframes([(0, -0.3), (6.5, 0.3)], seconds)
        aim = side * interpolate_keyframes([(1.8, 0), (2.8, 1.1), (4.4, 1.1), (5.4, 0)], seconds)
        return create_camera_pose((x, -0.7, 0.36), (aim, 0.0, 0.04))

    actors = [Actor(replace(target, id=index + 1), 0, [(0, x)]) for index, x in enumerate((0, -spacing, spacing))]
    return Scenario(6.5, actors, get_camera_pose, has_camera_pose=True)


def _create_unknown_camera_motion(rng: Random, target: Solid) -> Scenario:
    """The same motion without a camera pose, around three different solids."""
    scenario = _create_moving_camera(rng, target)
    others = [actor._replace(solid=_sample_solid(rng, actor.solid.id)) for actor in scenario.actors[1:]]
    return scenario._replace(actors=[scenario.actors[0], *others], has_camera_pose=False)


SCENARIOS: dict[str, Callable[[Random, Solid], Scenario]] = {
    "occlusion": _create_occlusion,
    "hidden motion": _create_hidden_motion,
    "crossing": _create_crossing,
    "hidden crossing": _create_hidden_crossing,
    "merge": _create_merge,
    "split": _create_split,
    "re-entry": _create_reentry,
    "substitution": _create_substitution,
    "moving camera": _create_moving_camera,
    "moving camera, no pose": _create_unknown_camera_motion,
}
