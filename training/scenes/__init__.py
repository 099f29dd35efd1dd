"""Training for real cameras: photographs in device memory, mixed with scenes that are rendered for each batch."""
