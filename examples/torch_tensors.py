"""Passes torch tensors in and out of a detector, without a copy to the host. Needs a GPU and torch."""

import torch

from rgbd_saliency.stream import Detector

rgb = torch.full((3, 480, 640), 150, dtype=torch.uint8, device="cuda")
depth = torch.full((480, 640), 3.0, device="cuda")
rgb[1:, 160:320, 240:400], depth[160:320, 240:400] = 30, 1.5

with Detector(engine="tensorrt", outputs=(), on_gpu=True) as detector:
    result = detector.predict(rgb.permute(1, 2, 0), depth)
    mask = torch.from_dlpack(result.gpu.saliency)
    print(f"the salient object is {depth[mask > 127].median():.2f} m away")
