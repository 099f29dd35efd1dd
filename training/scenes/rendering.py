"""Runs the scene renderer on torch's tensors and stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import warp as wp
from torch import Tensor

from ...rendering import batch
from ...rendering.description import Images, Primitive, Scene
from ...support.kernel_loading import launch_kernel


def render_scenes(descriptions: Sequence[np.ndarray], planes: Tensor, inverse_depth: Tensor, side: int) -> Tensor:
    """The renderer's output planes for the arrays of `describe_scenes`. The textures are laid out as in `ImageBank`."""
    scene_count, device = len(descriptions[0]), wp.device_from_torch(planes.device)
    output = torch.empty(scene_count, batch.BACKDROP_MASK + 1, side, side, device=planes.device)
    if not scene_count:
        return output
    images: Any = Images()
    images.planes, images.inverse_depth = wp.from_torch(planes), wp.from_torch(inverse_depth)
    buffers = [upload_array(array.view(np.uint8), planes.device) for array in descriptions]
    structs = [
        wp.array(ptr=buffer.data_ptr(), dtype=struct, shape=len(array), device=device)
        for buffer, struct, array in zip(buffers, (Scene, Primitive), descriptions, strict=True)
    ]
    stream = wp.stream_from_torch(planes.device) if planes.is_cuda else None
    inputs = images, *structs, wp.from_torch(output)
    launch_kernel(batch.render_scenes, device, dim=(scene_count, side, side), inputs=inputs, stream=stream)
    return output.nan_to_num_()


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, as a pageable copy would wait for the previous training step."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
