"""The table's outline: a convex polygon in the plane's coordinates, with a constant-time distance query."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import math

import warp as wp

from ....support.warp_launch import Step, bind_kernel

wp.set_module_options({"enable_backward": False})

DIRECTION_COUNT = wp.constant(64)  # in which the polygon's vertices are the farthest samples
SECTOR_COUNT = wp.constant(128)  # around its centre, each of which stores the edge that it faces
FAR = wp.constant(1.0e6)


@wp.func
def compute_plane_axes(plane: wp.vec3) -> tuple[wp.vec3, wp.vec3]:
    is_across = wp.abs(plane[0]) > 0.9 * wp.length(plane)
    first = wp.normalize(wp.cross(plane, wp.where(is_across, wp.vec3(0.0, 1.0, 0.0), wp.vec3(1.0, 0.0, 0.0))))
    return first, wp.cross(wp.normalize(plane), first)


@wp.func
def measure_overhang(edges: wp.array[wp.vec3], centre: wp.vec2, point: wp.vec2) -> float:
    """The signed distance in metres from the table's outline to `point`, which is negative inside."""
    offset = point - centre
    slope = offset[0] / (wp.abs(offset[0]) + wp.abs(offset[1]) + 1.0e-9)
    sector = int(wp.where(offset[1] >= 0.0, 1.0 - slope, 3.0 + slope) * (0.25 * float(SECTOR_COUNT)))
    position = wp.vec3(point[0], point[1], 1.0)
    first = wp.dot(edges[sector & (SECTOR_COUNT - 1)], position)
    return wp.max(first, wp.dot(edges[(sector + 1) & (SECTOR_COUNT - 1)], position))


@wp.kernel
def find_vertices(vertices: wp.array[wp.vec2], points: wp.array[wp.vec2]) -> None:
    index = wp.tid()
    angle = float(index) * wp.static(math.tau / DIRECTION_COUNT)
    direction = wp.vec2(wp.cos(angle), wp.sin(angle))
    vertex = wp.vec2(FAR)
    farthest = float(-FAR)
    for other in range(points.shape[0]):
        point = points[other]
        if point[0] < FAR and wp.dot(point, direction) > farthest:
            farthest = wp.dot(point, direction)
            vertex = point
    vertices[index] = vertex


@wp.kernel
def find_edges(edges: wp.array[wp.vec3], centres: wp.array[wp.vec2], vertices: wp.array[wp.vec2]) -> None:
    sector = wp.tid()
    centre = wp.vec2()
    for index in range(0, DIRECTION_COUNT, DIRECTION_COUNT // 8):
        centre += 0.125 * vertices[index]
    if sector == 0:
        centres[0] = centre
    turn = 4.0 * float(sector) / float(SECTOR_COUNT)  # the inverse of the mapping in `measure_overhang`
    slope = wp.where(turn < 2.0, 1.0 - turn, turn - 3.0)
    direction = wp.vec2(slope, wp.where(turn < 2.0, 1.0, -1.0) * (1.0 - wp.abs(slope)))
    edge = wp.vec3(0.0, 0.0, FAR)
    for index in range(DIRECTION_COUNT):
        start = vertices[index] - centre
        end = vertices[(index + 1) % DIRECTION_COUNT] - centre
        if start[0] * direction[1] >= start[1] * direction[0] and end[0] * direction[1] < end[1] * direction[0]:
            normal = wp.normalize(wp.vec2(end[1] - start[1], start[0] - end[0]))
            edge = wp.vec3(normal[0], normal[1], -wp.dot(normal, start + centre))
    edges[sector] = edge


def build_outline_steps(points: wp.array, edges: wp.array, centre: wp.array) -> list[Step]:
    """Fills `edges` and `centre` from the convex hull of `points`, of which those at FAR are ignored."""
    vertices = wp.zeros(DIRECTION_COUNT, dtype=wp.vec2, device=points.device)
    return [
        bind_kernel(find_vertices, DIRECTION_COUNT, vertices, points),
        bind_kernel(find_edges, SECTOR_COUNT, edges, centre, vertices),
    ]
