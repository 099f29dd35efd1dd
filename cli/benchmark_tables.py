"""The tables that `rgbd-saliency benchmark` prints."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.table import Column, Table

from ..support.console import print_output, render_text


def print_table(heading: str, columns: Iterable[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row starts with its name, whose column has no title."""
    table = Table("", *(Column(title, justify="right") for title in columns), box=None)
    for row in rows:
        table.add_row(*row)
    print_output(f"{heading}\n{render_text(table)}")


def print_comparison(comparison: dict[str, Any]) -> None:
    heading = "{}x{}, {model}, {engine}".format(*comparison["size"], **comparison)
    for name, scores in comparison["accuracy"].items():
        heading += f"\n{name}: S {scores['s_measure']:.4f}, MAE {scores['mae']:.4f}"
    # The JSON report keeps the row names of its first version.
    rows = {
        row["name"].replace("usual script", "baseline").replace("floor:", "lower bound:"): row
        for row in comparison["rows"]
    }
    cells = (
        (name, f"{row['frames_per_second']:.1f}", f"{row['throughput_ratio']:.2f}", *_format_times(row["back_to_back"]))
        for name, row in rows.items()
    )
    print_table(heading, ("fps", "ratio", "p50 / p99 ms", "ratios"), cells)
    for fps in comparison["rows"][0]["paced"]:
        if cells := [(name, *_format_times(row["paced"][fps])) for name, row in rows.items() if row["paced"][fps]]:
            print_table(f"At {fps} fps", ("p50 / p99 ms", "ratios", "CPU ms", "ratio"), cells)


def _format_times(times: dict[str, float] | None) -> list[str]:
    """The latencies and, for a paced run, the CPU time, each followed by its ratio."""
    if times is None:
        return []
    cells = ["{p50_ms:.2f} / {p99_ms:.2f}".format(**times), "{p50_ratio:.2f} / {p99_ratio:.2f}".format(**times)]
    return [*cells, "{cpu_ms:.2f}".format(**times), "{cpu_ratio:.2f}".format(**times)] if times.get("cpu_ms") else cells


def print_replay(heading: str, rates: Iterable[tuple[str, Any]]) -> None:
    rows = []
    for name, (lower_bound, reader_fps, source_fps, script_fps, stream_fps) in rates:
        reading = f"{reader_fps:.0f}", f"{source_fps:.0f}", f"{source_fps / reader_fps:.1f}"
        streaming = f"{script_fps:.0f}", f"{stream_fps:.0f}", f"{stream_fps / script_fps:.1f}"
        rows.append((name, *reading, *streaming, f"{lower_bound:.0f}" if lower_bound else ""))
    print_table(f"{heading}, fps", ("reader", "source", "ratio", "script", "stream", "ratio", "read alone"), rows)


def print_alignment(heading: str, milliseconds: dict[str, float]) -> None:
    rows = ((name, f"{value:.3f}", f"{milliseconds['rs.align'] / value:.1f}") for name, value in milliseconds.items())
    print_table(heading, ("p50 ms", "ratio"), rows)


def print_outputs(heading: str, output_ms: dict[str, float], sink_ms: dict[str, float]) -> None:
    reference = next(iter(output_ms.values()))
    rows = ((name, f"{value:.3f}", f"{value - reference:+.3f}") for name, value in output_ms.items())
    print_table(heading, ("p50 ms", "added"), rows)
    print_table("On the sink's thread", ["mean ms"], ((name, f"{value:.3f}") for name, value in sink_ms.items()))


def print_objects(heading: str, comparisons: Mapping[Any, Any]) -> None:
    """The ratio is the baseline's time divided by a row's total."""
    rows = []
    for scene, (baseline, product) in comparisons.items():
        for name, cost in ((f"{scene}, baseline", baseline), (scene, product)):
            total = cost.milliseconds + cost.network_milliseconds
            numbers = cost.milliseconds, cost.network_milliseconds, total, baseline.milliseconds / total
            rows.append((name, *map("{:.2f}".format, numbers), f"{cost.object_count:g}", f"{cost.overlap_f:.3f}"))
    columns = "objects", "boundary head", "total", "ratio", "count", "overlap F"
    print_table(f"{heading}, p50 ms added to the mask", columns, rows)


def print_tracking(heading: str, scenarios: Iterable[tuple[str, dict[str, Any]]]) -> None:
    rows = (
        (
            f"{scenario}, {mode}",
            f"{scores.idf1:.3f}",
            str(scores.switch_count),
            f"{scores.followed_count} / {scores.target_count}",
            str(scores.wrong_lock_count),
        )
        for scenario, modes in scenarios
        for mode, scores in modes.items()
    )
    print_table(heading, ("IDF1", "switches", "followed", "wrong locks"), rows)


def print_startup(heading: str, commands: Iterable[tuple[str, Any]]) -> None:
    rows = ((name, *map("{:.2f}".format, (*times.warm, *times.cold))) for name, times in commands)
    print_table(f"{heading}, seconds", ("warm: first overlay", "exit", "cold: first overlay", "exit"), rows)


def print_overhead(latencies: dict[str, dict[str, float] | None]) -> None:
    rows = ((name, format_latency(percentiles)) for name, percentiles in latencies.items())
    print_table("With a null engine and no kernels", ["p50 / p99 ms"], rows)


def format_latency(percentiles: dict[str, float] | None) -> str:
    return f"{percentiles['p50_ms']:.3f} / {percentiles['p99_ms']:.3f}" if percentiles else ""
