"""The demo source: `camera` streams `scene`, whose materials and sensors are in `scene_kernels`."""
