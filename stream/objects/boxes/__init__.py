"""The Warp kernels that measure the visible surface of each object and fit its oriented box, on the CPU."""
