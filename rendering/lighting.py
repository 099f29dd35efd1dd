"""The lighting model: ambient light, and one directional light with a specular highlight."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from .description import Lighting

MIN_SPECULAR_COSINE = 0.8  # below it, the highlight is under 0.0002


@wp.func
def apply_lighting(
    lighting: Lighting,
    colour: wp.vec3,
    gloss: float,
    normal: wp.vec3,
    direction: wp.vec3,
    direct: float,
    ambient: float,
    glare: float,
) -> wp.vec3:
    """The colour seen along `direction`. `direct` and `ambient` are the unoccluded fractions of the two lights."""
    highlight = glare
    cosine = wp.dot(normal, wp.normalize(lighting.direction - direction))
    if cosine > MIN_SPECULAR_COSINE:
        highlight = glare + gloss * wp.pow(cosine, 40.0)
    diffuse = wp.max(wp.dot(normal, lighting.direction), 0.0) * direct
    light = lighting.ambient * ambient * (0.85 + 0.15 * normal[2]) + (1.1 - lighting.ambient) * diffuse
    return (colour * light + wp.vec3(highlight * direct)) * lighting.exposure
