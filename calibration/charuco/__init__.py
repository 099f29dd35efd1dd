"""Calibration with a printed ChArUco board."""
