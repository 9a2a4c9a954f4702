"""The table's ops under ttnn's names."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ttport.emulator import ops
from ttport.emulator.dispatch import public
from ttport.emulator.table import OPS
from ttport.rules.errors import NotModelledError


class _MissingError(NotModelledError, AttributeError):
    pass


def load_ops() -> None:
    """Importing a module of ``ops`` enters its ops in the table."""
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")


def public_names() -> list[str]:
    return [name for name in OPS if "." not in name]


def attribute(name: str) -> Callable[..., Any]:
    if name not in OPS:
        raise _MissingError(
            f"the emulator does not model ttnn.{name}; ttport.emulator.register_op takes your own version"
        )
    return public(OPS[name])


@dataclass(frozen=True)
class Namespace:
    """Such as ``ttnn.experimental``."""

    _prefix: str

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return attribute(f"{self._prefix}.{name}")
