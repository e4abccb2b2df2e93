"""Registries of pluggable parts."""

from typing import Any

from fvcore.common import registry

from ..errors import RecantError, format_suggestion


class Registry(registry.Registry):
    """fvcore's registry, with explicit names, and errors that list the registered names."""

    def register(self, obj: Any = None, *, name: str | None = None) -> Any:
        """Register `obj` under `name`, by default its `__name__`. Also usable as a decorator."""
        if obj is None:
            return lambda decorated: self.register(decorated, name=name)
        name = name or obj.__name__
        if name in self:
            raise RecantError(f"{name!r} is already in the {self._name} registry. Rename it.")
        self._do_register(name, obj)
        return obj

    def get(self, name: str) -> Any:
        if name not in self:
            names = [registered_name for registered_name, _ in self]
            raise RecantError(
                f"{name!r} is not in the {self._name} registry, which has {', '.join(names)}."
                + format_suggestion(name, names)
            )
        return super().get(name)
