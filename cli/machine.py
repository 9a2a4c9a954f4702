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


def doctor(arch: options.Arch = None) -> None:
    """Say which targets work here, and what each lacks."""
    from ttport.targets import TARGETS, real, resolve

    rows, default = [], resolve("emulator", arch)
    for name in TARGETS:
        lacks = [] if name == "emulator" else real.missing(name, default.platform.chip)
        if lacks:
            rows += [(name, "missing", lacks[0]), *(("", "", lack) for lack in lacks[1:])]
            continue
        platform = resolve(name, arch).platform
        partial = name == "sim" and (platform.arch, platform.release) != real.WHOLE_PORTS_ON_SIMULATOR
        note = "; whole ports need {} with ttnn {}".format(*real.WHOLE_PORTS_ON_SIMULATOR) * partial
        rows.append((name, "ready", f"{platform}{note}"))
    for extra, (purpose, modules) in _EXTRAS.items():
        absent = ", ".join(module for module in modules if importlib.util.find_spec(module) is None)
        advice = f'; lacks {absent}: pip install ".[{extra}]"' * bool(absent)
        rows.append((f"[{extra}]", "missing" if absent else "ready", f"for {purpose}{advice}"))
    print_table(rows)


def setup(
    mirror: Annotated[str | None, typer.Option(help="A server to use in place of GitHub, with the same paths.")] = None,
) -> None:
    """Download and verify Tenstorrent's kernel compiler and simulator for the installed ttnn."""
    from ttport.targets import install

    if mirror and not mirror.startswith(("http://", "https://")):
        raise TTPortError(f"--mirror takes an http or https address, not {mirror!r}")
    for tool in (install.sfpi, install.ttsim):
        for done in tool(mirror and mirror.rstrip("/")):
            print(printable(done), flush=True)
