"""Validation and overriding of settings dataclasses, whose values come from files and the command line."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ..support.errors import SaliencyError

Settings = TypeVar("Settings")


def validate_settings(settings_class: type[Settings], values: object, context: str) -> Settings:
    try:
        return TypeAdapter(settings_class).validate_python(values)
    except ValidationError as error:
        reasons = "; ".join(" ".join([*map(str, item["loc"]), item["msg"].lower()]) for item in error.errors())
        raise SaliencyError(f"{context}: {reasons}. Correct that setting.") from error


def override_settings(settings: Any, overrides: Mapping[str, object]) -> Any:
    """A copy with the `overrides` that name its fields. Strings convert to the field's type, and `1,2` to a tuple."""
    values = asdict(settings)
    for name in values.keys() & overrides.keys():
        is_list = isinstance(values[name], tuple) and isinstance(overrides[name], str)
        values[name] = str(overrides[name]).split(",") if is_list else overrides[name]
    return validate_settings(type(settings), values, "Invalid settings")
