"""Finding the source files that a user's code depends on, to tell when its kept results are out of date."""

import ast
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

SETTINGS_SUFFIXES = {".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".npy", ".npz"}
_LARGE = 2**24  # bytes
_INSTALLED = {"site-packages", "dist-packages"}
_NOT_OWN = {"ttport", "ttnn", "__main__", *sys.stdlib_module_names}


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

    The files are read, and not run. ttport, ttnn and installed libraries do not count.
    """
    waiting = [path]
    sources: dict[Path, bytes] = {}
    while waiting:
        if (module := waiting.pop()) in sources:
            continue
        sources[module] = module.read_bytes()
        for level, name in _imports(sources[module]):
            first, *rest = name.split(".")
            if level:
                waiting += _modules_along(PathFinder.find_spec(first, [str(module.parents[level - 1])]), rest)
            elif first not in _NOT_OWN:
                waiting += _modules_along(_top_level(first, path.parent), rest)
        if (package := module.with_name("__init__.py")).is_file():
            waiting.append(package)
    return digest(sorted(sources.values()))


def _imports(source: bytes) -> Iterator[tuple[int, str]]:
    """Each import's number of leading dots, and its whole name, whose last part may be no module."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # then nothing that runs imports it
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = f"{node.module}." if node.module else ""
            yield from ((node.level, parent + alias.name) for alias in node.names)


def _top_level(name: str, beside: Path) -> ModuleSpec | None:
    if spec := PathFinder.find_spec(name, [str(beside), *sys.path]):
        return spec
    try:
        return importlib.util.find_spec(name)  # an editable install has a finder of its own
    except ValueError:  # a module that was made by hand
        return None


def _modules_along(spec: ModuleSpec | None, inner_names: list[str]) -> Iterator[Path]:
    """The files that importing a dotted name runs: each package's, and the module's."""
    if spec is None:
        return
    if spec.origin and Path(spec.origin).is_file():
        if _INSTALLED & set(Path(spec.origin).parts):
            return
        yield Path(spec.origin)
    if inner_names and spec.submodule_search_locations:
        inner = PathFinder.find_spec(inner_names[0], list(spec.submodule_search_locations))
        yield from _modules_along(inner, inner_names[1:])
