"""A profile's output formats: a text table, an HTML page, and a trace that ui.perfetto.dev opens."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from ...support.console import render_text
from ...support.errors import InputError
from ...support.files import reject_existing_path
from .report import BINS_PER_DECADE, Span, TimedFrame

STATISTIC_NAMES = ("mean", "p50", "p95", "p99", "max")
TRACE_VERSION = 1
MIN_AXIS_MS = 0.001
COLOURS = {
    "staging": "#60a5fa",
    "waiting": "#64748b",
    "launch": "#f472b6",
    "upload": "#22d3ee",
    "align": "#34d399",
    "normalise": "#a3e635",
    "inference": "#fb923c",
    "post-processing": "#facc15",
    "download": "#a78bfa",
    "objects": "#f87171",
    "delivery": "#94a3b8",
}


def format_table(report: dict[str, Any]) -> str:
    warm_up = report["warm_up"]
    lines = [f"Loading took {warm_up['load_seconds']:.2f} s."]
    if latencies := warm_up["latencies_ms"]:
        lines[0] += f" The first {len(latencies)} frames took up to {max(latencies):.2f} ms, and are excluded."
    if report["stages"]:
        table = Table("ms", *(Column(name, justify="right") for name in (*STATISTIC_NAMES, "")), box=None)
        for name, statistics in _list_rows(report):
            cells = (f"{statistics[f'{statistic}_ms']:.3f}" for statistic in STATISTIC_NAMES)
            table.add_row(Text(name), *cells, _format_fraction(statistics), end_section=name == "latency")
        slowest = report["slowest"][0]
        cause = f"{slowest['stages_ms'][slowest['cause']]:.2f} ms of it in {slowest['cause']}"
        lines.insert(0, render_text(table))
        lines.append(f"The slowest was frame {slowest['frame']}: {slowest['latency_ms']:.2f} ms, {cause}.")
    return "\n".join([*lines, report["bottleneck"]])


def _list_rows(report: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The stages, their sum, and then the times outside the latency."""
    stage_rows = [*report["stages"].items(), ("latency", report["latency"])]
    return [*stage_rows, *report["around"].items(), *report["workers"].items()]


def _format_fraction(statistics: dict[str, Any]) -> str:
    if "busy" in statistics:
        return f"{min(statistics['busy'], 1):.0%} busy"
    return f"{statistics['share']:.0%}" if "share" in statistics else ""


def format_page(report: dict[str, Any]) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    rows = _list_rows(report) if report["stages"] else []
    decades = math.log10(max([1.0, *(statistics["max_ms"] for _, statistics in rows)]) / MIN_AXIS_MS) + 0.2
    return template.render(
        report,
        rows=rows,
        statistic_names=STATISTIC_NAMES,
        format_fraction=_format_fraction,
        get_colour=lambda stage: COLOURS.get(stage, "#cbd5e1"),
        to_axis_percent=lambda ms: round(100 * math.log10(max(ms, MIN_AXIS_MS) / MIN_AXIS_MS) / decades, 2),
        bar_width=round(100 / decades / BINS_PER_DECADE, 2),
        log_ticks=[MIN_AXIS_MS * 10**power for power in range(1, math.ceil(decades))],
    )


def build_trace(frames: Sequence[TimedFrame], spans: Sequence[Span]) -> dict[str, Any]:
    origin = min([*(frame.arrival for frame in frames), *(span.start for span in spans)], default=0.0)
    tracks: dict[str, int] = {}
    events: list[dict[str, Any]] = []

    def add_event(track: str, name: str, start: float, end: float, **details: object) -> None:
        # Integer nanoseconds, or rounding would make adjacent spans overlap.
        begin, finish = (round(1e9 * (timestamp - origin)) for timestamp in (start, max(start, end)))
        ids = {"pid": 1, "tid": tracks.setdefault(track, len(tracks) + 1)}
        timing = {"ph": "X", "ts": begin / 1000, "dur": (finish - begin) / 1000}
        events.append({"name": name, **timing, **ids, "args": details})

    for camera, index, timer, _ in frames:
        # A frame waits while its slot processes the previous one, and the spans of one track may not overlap.
        staging, waiting, *in_slot = timer.iterate_spans()
        add_event(f"{camera} source", *staging, frame=int(index), then_waited_ms=1000 * (waiting[2] - waiting[1]))
        for span in in_slot:
            add_event(f"{camera} slot {timer.slot}", *span, frame=int(index))
    for worker, start, end in spans:
        add_event(worker, worker, start, end)
    names = [
        {"name": "thread_name", "ph": "M", "pid": 1, "tid": number, "args": {"name": track}}
        for track, number in tracks.items()
    ]
    return {"traceEvents": [*names, *events], "displayTimeUnit": "ms", "otherData": {"version": TRACE_VERSION}}


def validate_report_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".json") or path.is_dir():
        raise InputError(f"Cannot save a profile as {path}. Pass a file name that ends in .html, .json or .trace.json.")
    reject_existing_path(path, overwrite)
