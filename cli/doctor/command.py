"""`rgbd-saliency doctor`"""

import json
import platform
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

from typer import Exit, Option

from ...support.console import print_output
from ...support.defaults import DEFAULT_MODEL
from ...support.errors import SaliencyError, format_pip_command
from ...support.findings import Finding
from ..messages import convert_parameters
from ..options import Model

FORMAT_VERSION = 1


def doctor(
    model: Model = DEFAULT_MODEL, as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False
) -> None:
    """Check the driver, TensorRT, cameras and display, run a frame through each engine, and say how to fix faults."""
    findings = []
    for finding in _collect_findings(model):
        finding = finding._replace(detail=convert_parameters(finding.detail), remedy=convert_parameters(finding.remedy))
        findings.append(finding)
        if not as_json:  # at once, so that a check that hangs or crashes in native code can be identified
            print_output(_format_finding(finding))
    fault_count = sum(finding.status == "fault" for finding in findings)
    if as_json:
        report = {
            "version": FORMAT_VERSION,
            "faults": fault_count,
            "findings": [finding._asdict() for finding in findings],
        }
        print_output(json.dumps(report, indent=2))
    else:
        print_output(f"\n{fault_count} fault{'s' * (fault_count > 1)} to fix." if fault_count else "\nNo faults.")
    raise Exit(1 if fault_count else 0)


def _collect_findings(model: str) -> Iterator[Finding]:
    from importlib.metadata import version

    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield Finding("install", "ok", f"rgbd-saliency {version('rgbd-saliency')}, {system}")
    yield from _run_check("install", partial(_run_checks, model))


def _run_checks(model: str) -> Iterator[Finding]:
    from .cameras import check_cameras
    from .pipeline import check_cpu_engine, check_display, check_gpu_engine
    from .system import check_cache, check_driver, check_tensorrt

    checks = {
        "driver": check_driver,
        "TensorRT": check_tensorrt,
        "cache": check_cache,
        "camera": check_cameras,
        "display": check_display,
        "CPU engine": partial(check_cpu_engine, model),
        "GPU engine": partial(check_gpu_engine, model),
    }
    for name, check in checks.items():
        yield from _run_check(name, check)


def _run_check(name: str, check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    """A broken machine can fail a check in any way, and the other checks must still run."""
    try:
        yield from check()
    except SaliencyError as error:
        yield Finding(name, "fault", str(error))
    except ImportError as error:
        hint = f"Install what {format_pip_command('check')} names, or install rgbd-saliency into a new environment."
        yield Finding(name, "fault", f"A library does not load ({error}).", hint)
    except Exception as error:
        yield Finding(
            name, "fault", f"The check itself failed: {error!r}", "Fix any fault above, or report this output."
        )


def _format_finding(finding: Finding) -> str:
    heading = f"{finding.status.upper() if finding.status == 'fault' else finding.status:8}{finding.check:13}"
    text = "\n".join(filter(None, (finding.detail, finding.remedy)))
    return heading + textwrap.indent(text, " " * len(heading)).lstrip()
