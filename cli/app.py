"""The commands as one program, and the reporting of their errors."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import wraps
from importlib import import_module
from typing import Any

import typer

from ..support.console import print_message
from ..support.errors import SaliencyError, get_opencv_hint
from .config import ConfigurableCommand
from .messages import option_names, print_log_records, print_notice
from .options import Version
from .signals import STOP

# The module that defines each command, as a function of the same name.
COMMAND_MODULES = {
    "stream": ".stream",
    "ros": ".ros",
    "devices": ".devices",
    "doctor": ".doctor.command",
    "build": ".build",
    "benchmark": ".benchmark",
    "train": ".train",
    "adapt": ".adapt",
    "evaluate": ".evaluate",
}


def run_app(command: str | None = None, arguments: Sequence[str] | None = None) -> None:
    """Ends with `SystemExit`."""
    app = typer.Typer(
        help="Real-time RGB-D saliency.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    arguments = sys.argv[1:] if arguments is None else arguments
    # Importing the other commands and building their options would delay the first result.
    only_command = command or ("stream" if "stream" in arguments[:1] else None)
    for name in [only_command] if only_command else COMMAND_MODULES:
        module = import_module(COMMAND_MODULES[name], __package__)
        command_class = module.RosCommand if name == "ros" else ConfigurableCommand
        app.command(name, cls=command_class)(_handle_errors(_expand_option_groups(getattr(module, name))))
    if not command:
        app.callback()(_accept_version)
    if not only_command:
        app.add_typer(_create_calibrate_group(), name="calibrate")
    with print_log_records():
        app(arguments)


def _create_calibrate_group() -> typer.Typer:
    from . import calibrate

    group = typer.Typer(help=calibrate.SUMMARY, no_args_is_help=True)
    for subcommand in calibrate.COMMANDS:
        group.command(subcommand.__name__)(_handle_errors(_expand_option_groups(subcommand)))
    return group


def _accept_version(_version: Version = False) -> None:
    pass


def _expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expands each parameter that is a dataclass of options into its fields, which typer turns into options."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: item.annotation for name, item in declared.items() if is_dataclass(item.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run_command(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{field: options.pop(field) for field in fields[name]})
        command(**options)

    expanded = [field for group in fields.values() for field in group.values()]
    expanded += [parameter for name, parameter in declared.items() if name not in groups]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in expanded]
    option_names.update(parameter.name for parameter in parameters)
    run_command.__doc__ = command.__doc__
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportFunctionMemberAccess]
    return run_command


def _handle_errors(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run_command(**options: object) -> None:
        try:
            with STOP.raise_on_signal():
                command(**options)
        except KeyboardInterrupt:
            _exit_interrupted()
        except SaliencyError as error:
            _exit_with_error(str(error))
        except Exception as error:
            if STOP.is_interrupted:  # native libraries turn an interruption into errors of their own
                _exit_interrupted()
            elif isinstance(error, OSError):
                _exit_with_error(f"{error}. Check the path, its permissions and the free space.")
            elif isinstance(error, ImportError) and (hint := get_opencv_hint(error)):
                _exit_with_error(f"OpenCV does not load ({error}). {hint}")
            else:
                raise

    return run_command


def _exit_interrupted() -> None:
    print_message("Stopped.")
    sys.exit(STOP.exit_status)


def _exit_with_error(message: str) -> None:
    print_notice(f"Error: {message}")
    sys.exit(1)
