"""The PyTorch networks, their checkpoints and their export."""
