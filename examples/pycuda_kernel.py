"""A PyCUDA kernel reads the mask in GPU memory, without a copy. Needs a GPU and the [pycuda] extra."""

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401  shares the pipeline's context, unlike pycuda.autoinit
from pycuda import gpuarray
from pycuda.compiler import SourceModule

from rgbd_saliency.stream import SaliencyStream

count_salient = SourceModule("""
__global__ void count_salient(const unsigned char *mask, int pixel_count, int *salient_count) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel < pixel_count && mask[pixel] > 127) atomicAdd(salient_count, 1);
}
""").get_function("count_salient")

with SaliencyStream("demo", engine="tensorrt", outputs=(), on_gpu=True, frames=30) as stream:
    for result in stream:
        mask, salient_count = result.gpu.saliency, gpuarray.zeros(1, np.int32)
        pixel_count = mask.shape[0] * mask.shape[1]
        count_salient(mask, np.int32(pixel_count), salient_count, block=(256, 1, 1), grid=(pixel_count // 256 + 1, 1))
        print(f"frame {result.frame}: {salient_count.get()[0]} salient pixels")
