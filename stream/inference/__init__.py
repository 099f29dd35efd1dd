"""One frame's processing on a device: the processor, its slots and their programs."""
