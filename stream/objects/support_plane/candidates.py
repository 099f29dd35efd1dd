"""The largest planes of a depth image, found by merging planar tiles of a sparse grid of samples.

A plane is a vec3 whose dot product with a ray (x / z, y / z, 1) is its inverse depth on that ray. Stereo noise is about
constant in inverse depth, so least squares needs no weights. The zero vector is no plane.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....calibration.depth import NO_READING
from ....support.warp_launch import Step, bind_kernel, get_column_range, get_row
from ...steps.array_types import FloatImage, Vec4Image

wp.set_module_options({"enable_backward": False, "max_unroll": 3})  # it compiles sooner, and runs as fast

SAMPLES = wp.constant(64)  # per side of the image
TILE_SIDE = wp.constant(4)  # samples
TILES = wp.constant(SAMPLES // TILE_SIDE)
SEEDS_PER_SIDE = wp.constant(TILES // 2)
SEED_COUNT = wp.constant(SEEDS_PER_SIDE**2)
CANDIDATE_COUNT = wp.constant(6)
MIN_TILE_READINGS = wp.constant(7.0)
# An inlier's residual is within the sum of these.
INVERSE_DEPTH_TOLERANCE = wp.constant(0.008)  # 1/m
HEIGHT_TOLERANCE = wp.constant(0.003)  # m
WORKSPACE_PADDING = wp.constant(0.05)  # m: a workspace often starts just above the table
OUTSIDE_WORKSPACE = wp.constant(-1.0)  # replaces a sample's saliency

RayImage = wp.array2d[wp.vec2]


@wp.struct
class PlaneSettings:
    """What changes between frames."""

    rotation: wp.mat33  # of the camera pose, or the identity
    position: wp.vec3
    has_pose: int
    depth_axis: wp.vec3  # the depth camera's z axis in the colour camera's frame, or 0 for depth without distances
    depth_offset: float  # the depth camera's position along that axis
    threshold: float  # of saliency


@wp.struct
class Tile:
    mean: wp.vec3  # of x / z, y / z and inverse depth
    spread: wp.vec3  # the covariances xx, xy and yy
    slope: wp.vec2
    variance: float  # of the residuals
    count: float  # 0 unless the tile is planar


@wp.func
def read_inverse_depth(reading: float, ray: wp.vec2, axis: wp.vec3, offset: float) -> float:
    """Along the colour camera's axis, with 0 for a hole. Aligned readings are distances from the depth camera."""
    value = (axis[0] * ray[0] + axis[1] * ray[1] + axis[2]) / (reading + offset)
    return wp.where(reading > 0.0 and reading < NO_READING and value > 0.0, value, 0.0)


@wp.func
def evaluate_plane(plane: wp.vec3, x: float, y: float) -> float:
    return plane[0] * x + plane[1] * y + plane[2]


@wp.func
def compute_tolerance(inverse_depth: float, inverse_distance: float) -> float:
    """In 1/m. `inverse_distance` is the length of the plane's vector."""
    return INVERSE_DEPTH_TOLERANCE + HEIGHT_TOLERANCE * inverse_depth * inverse_distance


@wp.func
def scale_index(index: int, size: int, target_size: int) -> int:
    return int((float(index) + 0.5) * (float(target_size) / float(size)))


@wp.func
def solve_slope(spread: wp.vec3, covariance: wp.vec2) -> wp.vec2:
    determinant = wp.max(spread[0] * spread[2] - spread[1] * spread[1], 1.0e-20)
    x = spread[2] * covariance[0] - spread[1] * covariance[1]
    return wp.vec2(x, spread[0] * covariance[1] - spread[1] * covariance[0]) / determinant


@wp.func
def multiply_spread(spread: wp.vec3, slope: wp.vec2) -> wp.vec2:
    return wp.vec2(spread[0] * slope[0] + spread[1] * slope[1], spread[1] * slope[0] + spread[2] * slope[1])


@wp.func
def create_plane(point: wp.vec3, slope: wp.vec2) -> wp.vec3:
    return wp.vec3(slope[0], slope[1], point[2] - slope[0] * point[0] - slope[1] * point[1])


@wp.kernel
def sample_grid(
    span: int,
    samples: Vec4Image,
    depth: FloatImage,
    rays: RayImage,
    saliency: FloatImage,
    settings: wp.array[PlaneSettings],
    minimum: wp.vec3,
    maximum: wp.vec3,
) -> None:
    """A sample is x / z, y / z, inverse depth and saliency. `minimum` and `maximum` bound the workspace."""
    y, lane = wp.tid()
    frame = settings[0]
    is_bounded = wp.min(wp.min(-minimum, maximum)) < NO_READING
    readings = get_row(depth, scale_index(y, SAMPLES, depth.shape[0]))
    row_rays = get_row(rays, scale_index(y, SAMPLES, depth.shape[0]))
    levels = get_row(saliency, scale_index(y, SAMPLES, saliency.shape[0]))
    targets = get_row(samples, y)
    x, end = get_column_range(lane, span)
    while x < end:
        column = scale_index(x, SAMPLES, depth.shape[1])
        ray = row_rays[column]
        inverse_depth = read_inverse_depth(readings[column], ray, frame.depth_axis, frame.depth_offset)
        level = levels[scale_index(x, SAMPLES, saliency.shape[1])]
        if is_bounded:
            point = frame.rotation * wp.vec3(ray[0], ray[1], 1.0) / wp.max(inverse_depth, 1.0e-6) + frame.position
            if wp.max(wp.max(minimum - point, point - maximum)) > WORKSPACE_PADDING:
                level = OUTSIDE_WORKSPACE
        targets[x] = wp.vec4(ray[0], ray[1], inverse_depth, level)
        x += 1


@wp.kernel
def fit_tiles(tiles: wp.array2d[Tile], samples: Vec4Image, should_search: wp.array[int]) -> None:
    row, column = wp.tid()
    if should_search[0] == 0:
        tiles[row, column] = Tile()
        return
    origin = samples[row * TILE_SIDE, column * TILE_SIDE]  # subtracted, so that float32 sums keep their precision
    sums = wp.vec3()
    squares = wp.vec3()
    products = wp.vec3()
    count = float(0.0)
    for dy in range(TILE_SIDE):
        for dx in range(TILE_SIDE):
            sample = samples[row * TILE_SIDE + dy, column * TILE_SIDE + dx]
            if sample[2] > 0.0 and sample[3] != OUTSIDE_WORKSPACE:
                point = wp.vec3(sample[0] - origin[0], sample[1] - origin[1], sample[2] - origin[2])
                sums += point
                squares += wp.vec3(point[0] * point[0], point[0] * point[1], point[1] * point[1])
                products += point * point[2]
                count += 1.0
    tile = Tile()
    if count >= MIN_TILE_READINGS:
        mean = sums / count
        covariance = products / count - mean * mean[2]
        tile.mean = mean + wp.vec3(origin[0], origin[1], origin[2])
        tile.spread = squares / count - wp.vec3(mean[0] * mean[0], mean[0] * mean[1], mean[1] * mean[1])
        tile.slope = solve_slope(tile.spread, wp.vec2(covariance[0], covariance[1]))
        tile.variance = covariance[2] - tile.slope[0] * covariance[0] - tile.slope[1] * covariance[1]
        tolerance = compute_tolerance(tile.mean[2], tile.mean[2])
        tile.count = wp.where(tile.variance < tolerance * tolerance, count, 0.0)
    tiles[row, column] = tile


@wp.func
def is_tile_on_plane(tile: Tile, plane: wp.vec3, inverse_distance: float) -> bool:
    offset = tile.mean[2] - evaluate_plane(plane, tile.mean[0], tile.mean[1])
    tolerance = compute_tolerance(tile.mean[2], inverse_distance)
    if tile.count == 0.0 or wp.abs(offset) > tolerance:
        return False
    tilt = tile.slope - wp.vec2(plane[0], plane[1])
    return offset * offset + wp.dot(tilt, multiply_spread(tile.spread, tilt)) < tolerance * tolerance


@wp.kernel
def grow_seeds(grown: wp.array[wp.vec4], seeds: wp.array[Tile], tiles: wp.array2d[Tile]) -> None:
    """Refits the flattest of 2x2 tiles to the coplanar tiles in a growing radius. Writes the plane and sample count."""
    index = wp.tid()
    row = 2 * (index // SEEDS_PER_SIDE)
    column = 2 * (index % SEEDS_PER_SIDE)
    seed = Tile()
    for corner in range(4):
        tile = tiles[row + corner // 2, column + corner % 2]
        if tile.count > 0.0 and (seed.count == 0.0 or tile.variance < seed.variance):
            seed = tile
    plane = create_plane(seed.mean, seed.slope)
    count = seed.count
    radius = int(1)
    while count > 0.0 and radius <= TILES:
        inverse_distance = wp.length(plane)
        sums = wp.vec3()
        squares = wp.vec3()
        products = wp.vec2()
        count = float(0.0)
        for y in range(wp.max(row - radius, 0), wp.min(row + radius + 2, TILES)):
            row_tiles = get_row(tiles, y)
            for x in range(wp.max(column - radius, 0), wp.min(column + radius + 2, TILES)):
                other = row_tiles[x]
                if is_tile_on_plane(other, plane, inverse_distance):
                    point = other.mean - seed.mean
                    square = wp.vec3(point[0] * point[0], point[0] * point[1], point[1] * point[1])
                    product = wp.vec2(point[0], point[1]) * point[2]
                    sums += point * other.count
                    squares += (square + other.spread) * other.count
                    products += (product + multiply_spread(other.spread, other.slope)) * other.count
                    count += other.count
        if count > 0.0:
            mean = sums / count
            spread = squares / count - wp.vec3(mean[0] * mean[0], mean[0] * mean[1], mean[1] * mean[1])
            slope = solve_slope(spread, products / count - wp.vec2(mean[0], mean[1]) * mean[2])
            plane = create_plane(mean + seed.mean, slope)
        radius *= 4
    seeds[index] = seed
    grown[index] = wp.vec4(plane[0], plane[1], plane[2], count)


@wp.kernel
def suppress_duplicates(counts: wp.array[float], grown: wp.array[wp.vec4], seeds: wp.array[Tile]) -> None:
    """A plane is a duplicate if its seed lies on a larger plane."""
    index = wp.tid()
    seed = seeds[index]
    count = grown[index][3]
    other = int(0)
    while other < SEED_COUNT and count > 0.0:
        rival = grown[other]
        if rival[3] > count or (rival[3] == count and other < index):
            plane = wp.vec3(rival[0], rival[1], rival[2])
            if is_tile_on_plane(seed, plane, wp.length(plane)):
                count = float(0.0)
        other += 1
    counts[index] = count


@wp.kernel
def rank_planes(candidates: wp.array[wp.vec3], counts: wp.array[float], grown: wp.array[wp.vec4]) -> None:
    index = wp.tid()
    rank = int(0)
    for other in range(SEED_COUNT):
        rank += wp.where(counts[other] > counts[index] or (counts[other] == counts[index] and other < index), 1, 0)
    if rank < CANDIDATE_COUNT:
        plane = grown[index]
        candidates[rank] = wp.where(counts[index] > 0.0, wp.vec3(plane[0], plane[1], plane[2]), wp.vec3())


def build_candidate_steps(samples: wp.array, candidates: wp.array, should_search: wp.array) -> list[Step]:
    """Fills `candidates` with the CANDIDATE_COUNT largest planes of `samples`, or zeros if `should_search` is 0."""
    tiles = wp.zeros((TILES, TILES), dtype=Tile, device=samples.device)
    seeds, grown, counts = (wp.zeros(SEED_COUNT, dtype=kind, device=samples.device) for kind in (Tile, wp.vec4, float))
    return [
        bind_kernel(fit_tiles, (TILES, TILES), tiles, samples, should_search),
        bind_kernel(grow_seeds, SEED_COUNT, grown, seeds, tiles),
        bind_kernel(suppress_duplicates, SEED_COUNT, counts, grown, seeds),
        bind_kernel(rank_planes, SEED_COUNT, candidates, counts, grown),
    ]
