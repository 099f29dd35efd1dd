"""`--config FILE.toml`, whose settings become the options that the command line does not give."""

import difflib
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option
from typer.core import TyperCommand

from ..support.urls import is_url

MAX_BYTES = 1_000_000
SOURCE_OPTIONS = {"camera", "bag", "images", "input"}  # a source on the command line replaces the file's
EXCLUDED_OPTIONS = ("--config", "--help", "--version")

Config = Annotated[
    Path | None,
    Option(metavar="FILE", help="A TOML file of options, such as frames = 7. The command line takes precedence."),
]


class ConfigurableCommand(TyperCommand):
    """Inserts the file's settings into the arguments, so that both get the same conversion and checks."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, extra_arguments, given_options = self.make_parser(ctx).parse_args([*args])
        if any(map(is_url, extra_arguments)):  # the usual error would quote its password
            raise BadParameter("A URL has no option before it. Put --input or --video there.", ctx)
        if not (path := values.get("config")):
            return super().parse_args(ctx, args)
        options = {flag: option for option in self.params for flag in (*option.opts, *option.secondary_opts)}
        options = {flag[2:]: option for flag, option in options.items() if flag not in EXCLUDED_OPTIONS}
        overridden = {option.name for option in given_options}
        if overridden & SOURCE_OPTIONS:
            overridden |= SOURCE_OPTIONS
        settings: dict[str, list[str]] = {}
        try:
            for key, value in _read_settings(Path(path)).items():
                name = key.strip().lower().replace("_", "-").removeprefix("--")
                if (option := options.get(name)) is None:
                    raise ValueError(_describe_unknown_key(key, value, [*options]))
                if option.name in settings:
                    raise ValueError(f"it sets {option.opts[0][2:]} twice. Remove {key}")
                settings[option.name or ""] = convert_setting(name, value, option)
        except (OSError, ValueError, RecursionError) as error:
            reason = f"{error.strerror}. Check the path" if isinstance(error, OSError) else error
            raise BadParameter(f"{path}: {reason}.", ctx, param_hint="--config") from error
        inserted = [argument for name, part in settings.items() if name not in overridden for argument in part]
        try:
            return super().parse_args(ctx, inserted + args)
        except BadParameter as error:
            if error.param and error.param.name in settings.keys() - overridden:
                error.param_hint = f"{error.param.opts[0][2:]} in {path}"
            raise


def _read_settings(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib  # pyright: ignore[reportMissingImports]  it is installed only on Python 3.10

    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES // 10**6} MB. Check the path")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{error}. Write TOML lines such as frames = 7 and style = 'blur'") from error


def _describe_unknown_key(key: str, value: Any, names: list[str]) -> str:
    if isinstance(value, dict):
        return f"it has the table [{key}]. Write every option at the top level"
    (nearest,) = difflib.get_close_matches(key.lower(), names, n=1, cutoff=0)
    return f"there is no option {key}. The nearest is {nearest}"


def convert_setting(name: str, value: Any, option: Any) -> list[str]:
    """The command-line arguments. A list repeats a repeatable option, and is joined with commas for any other."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, without quotes")
        is_enabled = value == (f"--{name}" in option.opts)
        return (option.opts if is_enabled else option.secondary_opts)[:1]
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, bool | dict | list) for item in values):
        raise ValueError(f"{name} must be a number, a string or a list of those")
    if isinstance(value, list) and not option.multiple and any(isinstance(item, str) for item in values):
        raise ValueError(f"{name} takes one value. Remove the brackets")
    # No shell expands these.
    texts = [str(Path(item).expanduser()) if str(item).startswith("~/") else str(item) for item in values]
    return [f"--{name}={text}" for text in (texts if option.multiple else [",".join(texts)])]
