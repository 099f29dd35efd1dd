"""Bag files written by the RealSense SDK or a ROS camera driver. No module here imports the SDK."""
