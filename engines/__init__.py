"""Model loading and inference, on TensorRT or on the CPU."""
