"""Video decoding, encoding and transport through PyAV, shared by sources and sinks."""
