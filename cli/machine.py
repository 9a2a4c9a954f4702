"""``ttport doctor`` and ``ttport setup``."""

import importlib.util
from typing import Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import print_table, printable
from ttport.rules.errors import TTPortError

_EXTRAS = {
    "reference": (
        "verify, eval, tune and new",
        ("torch", "torchvision", "transformers", "timm", "onnx", "onnxruntime", "cv2"),
    ),
    "augment": ("verify --augment", ("kornia", "yaml")),
    "cluster": ("eval --scheduler", ("distributed",)),
}


def doctor(arch: options.Arch = None, board: options.Board = None) -> None:
    """Say which targets work here, and what each lacks."""
    from ttport.targets import TARGETS, resolve

    rows, chip = [], resolve("emulator", arch, board=board).platform.chip
    for name, kind in TARGETS.items():
        lacks = kind.missing(chip)
        if lacks:
            rows += [(name, "missing", lacks[0]), *(("", "", lack) for lack in lacks[1:])]
            continue
        rows.append((name, "ready", resolve(name, arch, board=board).about()))
    for extra, (purpose, modules) in _EXTRAS.items():
        if absent := ", ".join(module for module in modules if importlib.util.find_spec(module) is None):
            rows.append((f"[{extra}]", "missing", f'for {purpose}; lacks {absent}: pip install ".[{extra}]"'))
        else:
            rows.append((f"[{extra}]", "ready", f"for {purpose}"))
    print_table(rows)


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
