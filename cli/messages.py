"""The library's messages in a terminal. It names Python parameters in backticks, which become options here."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..support.console import print_message

PARAMETER = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")
OPTION_ALIASES = {"filters": "filter", "paced": "pace"}

option_names = {"rgb"}  # of every command, with underscores; --rgb is the negation of the parameter `bgr`


def convert_parameters(message: str) -> str:
    """Turns `depth_scale=0.001` into --depth-scale 0.001, and `overwrite=True` into --overwrite."""

    def convert_match(match: re.Match[str]) -> str:
        name, value = OPTION_ALIASES.get(match[1], match[1]), match[2]
        if name not in option_names:
            return match[0]
        option = f"--{'no-' * (value == 'False')}{name.replace('_', '-')}"
        return option if value in (None, "True", "False") else option + " " + value.strip('"')

    return PARAMETER.sub(convert_match, message)


def print_notice(message: object) -> None:
    print_message(convert_parameters(str(message)))


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(record.getMessage())


@contextmanager
def print_log_records() -> Iterator[None]:
    logger, handler = logging.getLogger("rgbd_saliency"), _TerminalHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False  # a dependency may have given the root logger a handler
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
