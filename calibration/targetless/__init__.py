"""Checking and refining a calibration from the edges in ordinary frames."""
