"""Finding the source files that a user's code depends on, to tell when its kept results are out of date."""

import ast
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

SETTINGS_SUFFIXES = {".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".npy", ".npz"}
_LARGE = 2**24  # bytes
_INSTALLED = {"site-packages", "dist-packages"}


def digest(parts: Iterable[object]) -> str:
    """Of bytes as they are, and of anything else by its ``repr``."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return whole.hexdigest()


def file_digest(path: Path) -> str:
    """Of its name and contents. A large file is known by its size and time."""
    status = path.stat()
    try:
        return digest([path.name, path.read_bytes() if status.st_size < _LARGE else (status.st_size, status.st_mtime)])
    except PermissionError:  # then the user's code has not read it either
        return ""


def files_under(folder: Path) -> Iterator[Path]:
    """At any depth, in a fixed order. Hidden folders and Python environments are left out."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _is_users(Path(parent, name)))
        yield from (Path(parent, name) for name in sorted(names))


def _is_users(folder: Path) -> bool:
    is_environment = folder.name in _INSTALLED or os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110  (never raises)
    return not (folder.name.startswith((".", "__pycache__")) or is_environment)


@functools.cache
def kit_code(*packages: str) -> str:
    """A digest of these packages of ttport. Its version would not do, as a checkout changes under one version."""
    origins = [importlib.util.find_spec(f"ttport.{package}") for package in packages]
    folders = [Path(spec.origin).parent for spec in origins if spec and spec.origin]
    return digest(path.read_bytes() for folder in folders for path in files_under(folder) if path.suffix == ".py")


def imported_code(path: Path) -> str:
    """A digest of a file, and of the user's own modules that it imports, however indirectly or late.

    The files are read, and not run. Of a package, every module counts. ttport and installed libraries do not.
    """
    package = path.parent
    while (package.parent / "__init__.py").exists():
        package = package.parent
    waiting = [path, *(_modules_under(package) if (package / "__init__.py").exists() else [])]
    sources: dict[Path, bytes] = {}
    while waiting:
        if (module := waiting.pop()) not in sources:
            sources[module] = module.read_bytes()
            for name in _imported_names(sources[module]):
                waiting += _own_modules(name, [str(path.parent), *sys.path])
    return digest(sorted(sources.values()))


def _modules_under(folder: Path) -> list[Path]:
    return [path for path in files_under(folder) if path.suffix == ".py" and path.is_file()]


def _imported_names(source: bytes) -> set[str]:
    """The first part of each absolute import."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # then nothing that runs imports it
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names} - {"ttport", "ttnn", "__main__", *sys.stdlib_module_names}


def _own_modules(name: str, search_path: list[str]) -> list[Path]:
    spec = importlib.machinery.PathFinder.find_spec(name, search_path)
    if spec is None and name not in sys.modules:
        spec = importlib.util.find_spec(name)  # an editable install has a finder of its own
    spec = spec or getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return []
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin] if place]
    own = [place for place in places if not _INSTALLED & set(place.parts)]
    files = [place for place in own if place.is_file()]
    return files + [module for place in own if place.is_dir() for module in _modules_under(place)]
