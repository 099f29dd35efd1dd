"""The ray tracer of the built-in scene, the training scenes and the benchmarks' tables."""
