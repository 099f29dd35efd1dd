"""A source's state and statistics as a DiagnosticArray."""

from typing import Any

from ..stream.sources import State
from ..stream.stats import Summary
from .message_types import create_header, create_message

DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE = "/diagnostics", "diagnostic_msgs/msg/DiagnosticArray"
DIAGNOSTICS_SECONDS = 1.0
OK, WARN, ERROR = 0, 1, 2
LEVELS = {State.STREAMING: OK, State.ENDED: OK, State.STARTING: WARN, State.WAITING: WARN}  # any other is an error


def create_diagnostics(
    stamp_ns: int, node_name: str, camera: str, state: State, summary: Summary, fault: str | None = None
) -> Any:
    """`fault` is the reason why frames are being dropped, if they are."""
    values = {
        "state": state,
        "frames": summary.frames,
        "frames_per_second": f"{summary.frames_per_second:.1f}",
        "latency_p50_ms": f"{summary.p50_ms:.2f}",
        "latency_p99_ms": f"{summary.p99_ms:.2f}",
        "without_depth": summary.without_depth,
        "reconnections": summary.reconnections,
        "dropped": sum(summary.drops.values()),
        **{f"dropped_{cause}": count for cause, count in summary.drops.items()},
    }
    status = create_message(
        "diagnostic_msgs/DiagnosticStatus",
        level=max(LEVELS.get(state, ERROR), WARN if fault else OK),
        name=f"{node_name}: stream",
        message=fault or str(state),
        hardware_id=camera,
        values=[create_message("diagnostic_msgs/KeyValue", key, str(value)) for key, value in values.items()],
    )
    return create_message("diagnostic_msgs/DiagnosticArray", create_header(stamp_ns, ""), [status])
