"""Attributes that are computed or imported when they are first read."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`cached_property`, which before Python 3.12 makes the threads of all instances queue for one lock.

    Two threads may both compute a value, and then both get the first.
    """

    def __init__(self, compute_value: Callable[[Any], Value]) -> None:
        self._compute_value, self.__doc__ = compute_value, compute_value.__doc__

    def __get__(self, instance: Any, _owner: type | None = None) -> Value:
        if instance is None:
            return self  # pyright: ignore[reportReturnType]
        return vars(instance).setdefault(self._compute_value.__name__, self._compute_value(instance))


def create_lazy_exports(package_name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which run each import under its `if TYPE_CHECKING` on first use."""
    package: Any = sys.modules[package_name]
    module_names = {
        alias.name: "." * statement.level + (statement.module or "")
        for block in ast.parse(package.__spec__.loader.get_source(package_name)).body
        for statement in (block.body if isinstance(block, ast.If) else ())
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }

    def import_attribute(name: str) -> Any:
        if name not in module_names:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        return vars(package).setdefault(name, getattr(import_module(module_names[name], package_name), name))

    return import_attribute, lambda: sorted({*vars(package), *module_names})
