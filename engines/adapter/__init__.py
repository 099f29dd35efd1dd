"""Adaptation of third-party ONNX models to the model contract."""
