"""Detection of the GPU, the driver and the platform."""
