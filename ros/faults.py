"""The reason why a node delivers no frames, for its log and its diagnostics."""

import logging
import math
import time

logger = logging.getLogger(__name__)

MIN_INTERVAL_SECONDS = 1.0  # a message may contain a value that differs in each frame
REPEAT_SECONDS = 30.0


class FaultLog:
    def __init__(self) -> None:
        self.fault: str | None = None
        self._logged_fault, self._logged_at = "", -math.inf

    def report_fault(self, fault: str) -> None:
        self.fault = fault
        interval_seconds = REPEAT_SECONDS if fault == self._logged_fault else MIN_INTERVAL_SECONDS
        if time.monotonic() - self._logged_at >= interval_seconds:
            self._logged_fault, self._logged_at = fault, time.monotonic()
            logger.warning("%s", fault)

    def clear_fault(self) -> None:
        self.fault = None
