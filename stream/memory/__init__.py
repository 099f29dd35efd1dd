"""The buffers that frames and results live in, on the host and on the GPU."""
