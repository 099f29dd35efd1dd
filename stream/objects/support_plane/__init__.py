"""The support plane: its fit and tracking, and the foreground that stands on it."""
