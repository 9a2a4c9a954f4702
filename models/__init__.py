"""The ports, by the names that commands take, and users' own by module or path."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ttport.rules.errors import TTPortError

if TYPE_CHECKING:
    from ttport.models.port import Port

PORTS = {
    "detr": "ttport.models.detr.port:DetrPort",
    "ultraface-slim": "ttport.models.ultraface.port:SlimPort",
    "ultraface-rfb": "ttport.models.ultraface.port:RfbPort",
    "rf-detr": "ttport.models.rf_detr.port:RfDetrPort",
    "yolox": "ttport.models.yolox.port:YoloxPort",
    "deimv2": "ttport.models.deimv2.port:Deimv2Port",
}


def load_port(
    name: str,
    weights: str | None = None,
    size: int | None = None,
    config: str | None = None,
    outputs: Sequence[str] = (),
) -> "Port":
    """``name`` is in ``PORTS``, or is a module, a .py file or a folder from ``ttport new``, with any ``:Class``.

    Or it is a .onnx file. Then ``config`` may be a preset or a file of settings, and ``outputs`` may name its tensors.
    """
    if Path(name).suffix.lower() != ".onnx":
        if config or outputs:
            raise TTPortError("--config and --output are for a .onnx file")
        return port_class(name)(weights, size)
    from ttport.models.imported.files import cached_port
    from ttport.models.imported.settings import Settings

    if weights:
        raise TTPortError("a .onnx file holds its own weights")
    return cached_port(Path(name).expanduser(), Settings.read(config).at(size, outputs))()


def port_class(name: str) -> "type[Port]":
    from ttport.models.port import Port

    source, colon, wanted = PORTS.get(name, name).rpartition(":")
    if not colon or not wanted.isidentifier():
        source, wanted = name, ""
    module = _import(source)
    found: list[type[Port]] = [
        value
        for key, value in vars(module).items()
        if isinstance(value, type) and Port in value.__mro__[1:]
        if (key == wanted if wanted else value.__module__ == module.__name__)
    ]
    if len(found) != 1:
        named = f" named {wanted}" if wanted else ""
        raise TTPortError(f"{source} defines {len(found)} ports{named}; name one as {source}:Class")
    if missing := sorted(found[0].__abstractmethods__):
        raise TTPortError(f"{found[0].__name__} lacks {', '.join(missing)}")
    return found[0]


def is_script(path: Path) -> bool:
    """Whether this is a Python file without a port. It is only read, as importing a script would run it."""
    import ast

    if path.suffix != ".py" or not path.is_file():
        return False
    try:
        classes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ClassDef)]
    except (SyntaxError, ValueError) as error:
        raise TTPortError(f"{path}: {error}") from None
    return not any(ast.unparse(base).endswith("Port") for node in classes for base in node.bases)


def _import(source: str) -> ModuleType:
    path, folder, name = Path(source).expanduser(), Path.cwd(), source
    path = path / f"{path.resolve().name.replace('-', '_')}_port.py" if path.is_dir() else path
    is_file = path.suffix == ".py" and path.is_file()
    if is_file:
        folder, name = path.resolve().parent, path.stem
        while (folder / "__init__.py").exists():  # so that its relative imports work
            folder, name = folder.parent, f"{folder.name}.{name}"
    if str(folder) not in sys.path and not name.startswith("ttport."):
        sys.path.insert(0 if is_file else len(sys.path), str(folder))
    unknown = TTPortError(
        f"unknown model {source!r}; choose from {', '.join(PORTS)}, or give a .onnx file, a module or a .py file"
    )
    if not is_file and not all(part.isidentifier() for part in name.split(".")):
        raise unknown
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise unknown if f"{name}.".startswith(f"{error.name}.") else TTPortError(f"{source}: {error}") from None
    if is_file and Path(module.__file__ or "").resolve() != path.resolve():
        raise TTPortError(f"another module is already called {name}; rename {path}")
    return module
