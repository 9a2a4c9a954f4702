"""Reading JSON, and writing a file so that it is either whole or untouched."""

import contextlib
import itertools
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ttport.rules.errors import BadInputError


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's name, or none at all
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadInputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def check_destinations(destinations: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Call it before a long run, so that the run is not lost at its end."""
    taken = {path.resolve() for path in inputs}
    for path in destinations:
        if path.resolve() in taken:
            raise BadInputError(f"{path} is one of the inputs, and would be overwritten")
        if path.is_dir():
            raise BadInputError(f"{path} is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)


def unused_path(path: Path) -> Path:
    """``path``, or the same with a number after its stem if it exists."""
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], numbered) if not candidate.exists())
