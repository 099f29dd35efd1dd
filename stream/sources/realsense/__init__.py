"""Live cameras, through the RealSense SDK."""
