"""Finds an attack or a defence by name, or in a local file."""

import difflib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from colonnade.errors import UsageError

T = TypeVar("T")


class Registry(Generic[T]):
    """The subclasses of `base` in one package that set `name`. Adding one is adding a file."""

    def __init__(self, package: str, base: type[T]) -> None:
        self._package = package
        self._base = base
        self._kind = base.__name__.lower()

    def built_in(self) -> dict[str, type[T]]:
        found: dict[str, type[T]] = {}
        for entry in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
            for value in vars(importlib.import_module(f"{self._package}.{entry.name}")).values():
                if inspect.isclass(value) and issubclass(value, self._base) and "name" in vars(value):
                    found[vars(value)["name"]] = value
        return found

    def create(self, name: str, options: Mapping[str, Any] | None = None) -> T:
        """Build `name`, or `file.py:Class`. Never pass a name that came from another party."""
        return self._build(self._from_file(name) if ".py:" in name else self._named(name), name, options)

    def create_built_in(self, name: str, options: Mapping[str, Any] | None = None) -> T:
        """Build `name` without ever loading a file."""
        return self._build(self._named(name), name, options)

    def _build(self, chosen: type[T], name: str, options: Mapping[str, Any] | None) -> T:
        signature = inspect.signature(chosen)
        try:
            signature.bind(**(options or {}))
        except TypeError as error:
            known = ", ".join(signature.parameters) or "none"
            raise UsageError(f"The {self._kind} '{name}' {error}. Its options are: {known}.") from None
        return chosen(**(options or {}))

    def _named(self, name: str) -> type[T]:
        known = self.built_in()
        if name not in known:
            hint = "".join(f" Did you mean '{near}'?" for near in difflib.get_close_matches(name, known, 1))
            raise UsageError(
                f"There is no {self._kind} '{name}'.{hint} "
                f"Choose from {', '.join(sorted(known))}, or give file.py:Class."
            )
        return known[name]

    def _from_file(self, name: str) -> type[T]:
        file, _, class_name = name.rpartition(":")
        path = Path(file).resolve()
        spec = importlib.util.spec_from_file_location(f"colonnade_plugin_{path.stem}", path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise UsageError(f"{file} does not exist. Give the {self._kind} as file.py:Class.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        chosen = getattr(module, class_name, None)
        if not (inspect.isclass(chosen) and issubclass(chosen, self._base)):
            raise UsageError(f"{file} has no class {class_name} that extends {self._base.__name__}.")
        return chosen


def name_of(choice: object) -> str:
    """A subclass of a built-in one goes by its own name, unless it sets another."""
    return choice if isinstance(choice, str) else vars(type(choice)).get("name", type(choice).__name__)
