"""``ttport new``."""

import keyword
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ttport.cli.terminal import printable
from ttport.rules.errors import TTPortError


def new(
    folder: Annotated[Path, typer.Argument(metavar="NAME", help="The folder to create.", show_default=False)],
) -> None:
    """Write a small working port and its test, to grow into your own."""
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
        for template in Path(__file__).with_name("templates").glob("*.txt"):
            text = template.read_text("utf-8").replace("__Name__", class_name).replace("__name__", name)
            (draft / template.stem.replace("NAME", name)).write_text(text, "utf-8")
        draft.rename(folder)
    port = folder / f"{name}_port.py"
    print(printable(f"Wrote {port} and its test. Try: ttport verify {shlex.quote(str(folder))} --layers"))
