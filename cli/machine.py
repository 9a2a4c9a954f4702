"""``ttport doctor`` and ``ttport setup``."""

import importlib.util
from typing import Annotated, NamedTuple

import typer

from ttport.cli import options
from ttport.cli.terminal import print_table, printable
from ttport.rules.errors import TTPortError


class _Extra(NamedTuple):
    name: str
    purpose: str
    modules: tuple[str, ...]


_EXTRAS = (
    _Extra(
        "reference",
        "verify, eval, tune and new",
        ("torch", "torchvision", "transformers", "timm", "onnx", "onnxruntime", "cv2"),
    ),
    _Extra("augment", "verify --augment", ("kornia", "yaml")),
    _Extra("cluster", "eval --scheduler", ("distributed",)),
)


def doctor(arch: options.Arch = None, board: options.Board = None) -> None:
    """Say which targets work here, and what each lacks."""
    from ttport.targets import TARGETS, resolve

    chip = resolve("emulator", arch, board=board).platform.chip
    rows = []
    for name, kind in TARGETS.items():
        lacks = kind.missing(chip)
        if lacks:
            rows.append((name, "missing", lacks[0]))
            rows += [("", "", lack) for lack in lacks[1:]]
        else:
            rows.append((name, "ready", resolve(name, arch, board=board).about()))
    rows += [_extras_row(extra) for extra in _EXTRAS]
    print_table(rows)


def _extras_row(extra: _Extra) -> tuple[str, str, str]:
    title = f"[{extra.name}]"
    absent = [module for module in extra.modules if importlib.util.find_spec(module) is None]
    if absent:
        return title, "missing", f'for {extra.purpose}; lacks {", ".join(absent)}: pip install ".{title}"'
    return title, "ready", f"for {extra.purpose}"


def setup(
    mirror: Annotated[str | None, typer.Option(help="A server to use in place of GitHub, with the same paths.")] = None,
) -> None:
    """Download and verify Tenstorrent's kernel compiler and simulator for the installed ttnn."""
    from ttport.targets.real import install

    if mirror and not mirror.startswith(("http://", "https://")):
        raise TTPortError(f"--mirror takes an http or https address, not {mirror!r}")
    for tool in (install.sfpi, install.simulators):
        for done in tool(mirror and mirror.rstrip("/")):
            print(printable(done), flush=True)
