"""Profiling: the time of each stage, the slowest frames and the bottleneck."""

from typing import TYPE_CHECKING

from ...support.lazy import create_lazy_exports

if TYPE_CHECKING:
    from .export import validate_report_path
    from .profile import Profile
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)

__all__ = ["Profile", "validate_report_path"]
