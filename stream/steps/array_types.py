"""The array types in kernel signatures, and access to their pixels."""

# pyright: reportArgumentType=false, reportIndexIssue=false

import warp as wp

ByteImage = wp.array2d[wp.uint8]
FixedImage = wp.array2d[wp.uint16]  # fixed point
FloatImage = wp.array2d[float]
RgbImage = wp.array2d[wp.vec3ub]
Vec3Image = wp.array2d[wp.vec3]
Vec4Image = wp.array2d[wp.vec4]


@wp.func
def load_pixel(pixels: wp.array[wp.uint8], x: int) -> wp.vec3:
    """From a row of bytes, three per pixel."""
    return wp.vec3(float(pixels[3 * x]), float(pixels[3 * x + 1]), float(pixels[3 * x + 2]))
