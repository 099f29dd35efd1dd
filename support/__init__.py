"""Errors, files, captions and the terminal: what every other package needs."""
