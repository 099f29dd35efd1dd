"""A node's options as ROS parameters."""

import array
import difflib
import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .client import import_message_class

logger = logging.getLogger(__name__)

BUILT_IN_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def read_overrides(node: Any, names: Collection[str]) -> dict[str, Any]:
    """The values of `names` in the ROS arguments. Any other name is only a warning, as nodes may share a file."""
    overrides = {}
    for name, parameter in node.get_parameters_by_prefix("").items():
        if name in names:
            overrides[name] = _get_value(parameter)
        elif not name.startswith(BUILT_IN_PARAMETERS):
            (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
            logger.warning("There is no parameter %s, so it is ignored. The nearest is %s.", name, nearest)
    return overrides


def declare_parameters(
    node: Any, values: Mapping[str, Any], descriptions: Mapping[str, str], dynamic_names: Collection[str]
) -> None:
    """Their types are dynamic, as YAML parses 1 and 1.0 differently. An unset option is an empty string."""
    descriptor_class = import_message_class("rcl_interfaces/msg/ParameterDescriptor")
    for name, value in values.items():
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        is_read_only = name not in dynamic_names
        descriptor = descriptor_class(description=descriptions[name], read_only=is_read_only, dynamic_typing=True)
        node.declare_parameter(name, _convert_value(value), descriptor, ignore_override=True)


def watch_parameters(node: Any, apply_values: Callable[[dict[str, Any]], str | None]) -> None:
    """`apply_values` receives each change, and returns the reason if it rejects it."""
    result_class = import_message_class("rcl_interfaces/msg/SetParametersResult")

    def handle_change(parameters: list[Any]) -> Any:
        reason = apply_values({parameter.name: _get_value(parameter) for parameter in parameters})
        return result_class(successful=reason is None, reason=reason or "")

    node.add_on_set_parameters_callback(handle_change)


def _get_value(parameter: Any) -> Any:
    value = parameter.value
    return list(value) if isinstance(value, array.array | tuple) else None if value == "" else value


def _convert_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [str(item) for item in value] or ""
    return value if isinstance(value, bool | int | float) else str(value or "")
