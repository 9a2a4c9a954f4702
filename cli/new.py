"""``ttport new``."""

import keyword
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ttport.cli import options
from ttport.cli.terminal import printable, progress
from ttport.rules.errors import TTPortError


def new(
    folder: Annotated[Path, typer.Argument(metavar="NAME", help="The folder to create.", show_default=False)],
    file: Annotated[Path | None, typer.Option("--from", help="A .onnx file to port.")] = None,
    size: options.Size = None,
    config: options.Config = None,
    ends: options.Outputs = None,
) -> None:
    """Write a port and its test: of an ONNX file, or a small one to grow into your own."""
    if not file and (size or config or ends):
        raise TTPortError("--size, --config and --output need --from")
    name = folder.name.replace("-", "_")
    class_name = name.title().replace("_", "")
    if not name.isidentifier() or not class_name.isidentifier() or keyword.iskeyword(name):
        raise TTPortError(f"{folder.name!r} cannot name a Python module; use letters, digits, - and _")
    if folder.exists() or folder.is_symlink():
        raise TTPortError(f"{folder} exists already")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, name)
        draft.mkdir()
        if file:
            _import(file, draft, name, size, config, ends or ())
        for template in Path(__file__).with_name("templates").glob("test_*.txt" if file else "*.txt"):
            text = template.read_text("utf-8").replace("__Name__", class_name).replace("__name__", name)
            (draft / template.stem.replace("NAME", name)).write_text(text, "utf-8")
        draft.rename(folder)
    port = folder / f"{name}_port.py"
    print(printable(f"Wrote {port} and its test. Try: ttport verify {shlex.quote(str(folder))} --layers"))


def _import(file: Path, folder: Path, name: str, size: int | None, config: str | None, ends: Sequence[str]) -> None:
    from ttport.models.imported.files import write_folder
    from ttport.models.imported.settings import Settings

    with progress(None) as shown:
        shown.report(f"importing {file.name}")
        notes = write_folder(file, folder, name, Settings.read(config).at(size, ends))
    for note in notes:
        print(printable(note))
