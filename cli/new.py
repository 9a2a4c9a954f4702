"""``ttport new``."""

import keyword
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
    if not name.isidentifier() or keyword.iskeyword(name):
        raise TTPortError(f"{folder.name!r} cannot name a Python module; use letters, digits, - and _")
    if folder.exists():
        raise TTPortError(f"{folder} exists already")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, name)).mkdir()
        for template in Path(__file__).with_name("templates").glob("*.txt"):
            text = (
                template.read_text("utf-8").replace("__Name__", name.title().replace("_", "")).replace("__name__", name)
            )
            (draft / template.stem.replace("NAME", name)).write_text(text, "utf-8")
        draft.rename(folder)
    print(
        f"Wrote {printable(folder / f'{name}_port.py')} and its test. Try: ttport verify {printable(folder)} --layers"
    )
