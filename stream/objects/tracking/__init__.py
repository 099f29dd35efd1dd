"""Tracking: persistent ids, velocities and filtered boxes, and the lock on a followed object."""
