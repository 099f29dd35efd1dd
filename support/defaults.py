"""Defaults and limits that the commands share with the API. They live here so that `--help` need not load the rest."""

DEFAULT_MODEL = "hct-lite"
SLOTS, MAX_SLOTS = 2, 8
SMOOTH_SECONDS, MAX_SMOOTH_SECONDS = 0.15, 10
MAX_SKEW = 0.15
TRANSFORM_TIMEOUT_SECONDS = 0.2
EPOCH_SECONDS = 1e9, 2.2e9  # 2001 to 2039: a timestamp in this range is Unix time
ADAPTATION_MINUTES, MAX_ADAPTATION_MINUTES = 5.0, 120
