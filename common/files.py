"""Reading JSON, checking a command's outputs, and writing a file so that it is either whole or untouched."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ttport.rules.errors import BadInputError

_STANDARD_OUTPUTS = (1, 2)
_LONGEST_WORD = 16


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that is replaced keeps its mode and owner. A link stays, and its target is replaced."""
    if stream := _open_stream(path):
        with stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            if path.exists():
                _copy_permissions(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        cause = error.strerror or str(error)
        raise OSError(error.errno, cause, str(path)) from None  # not the draft's name, or none at all
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    if os.name == "posix":
        with contextlib.suppress(OSError):  # only root may give a file away, and only a member to a group
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    if destination.stat().st_mode != status.st_mode:  # a drive with one mode for all files refuses to set it
        shutil.copymode(source, destination)


def _standard_output(path: Path) -> int | None:
    """The descriptor behind /dev/stdout or /dev/stderr, which may lead to a file that the shell opened."""
    for descriptor in _STANDARD_OUTPUTS:
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _open_stream(path: Path) -> BinaryIO | None:
    """A pipe, a device or the standard output is written to, and never replaced."""
    if descriptor := _standard_output(path):
        sys.stdout.flush()
        return os.fdopen(os.dup(descriptor), "wb")
    if path.exists() and not path.is_file():
        return path.open("wb")
    return None


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadInputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


@dataclass(frozen=True)
class Kind:
    """A kind of file that a command writes, and so may replace."""

    name: str  # completes "it is not ..."
    recognises: Callable[[Path], bool]  # one that raises BadInputError has said no
    suffixes: tuple[str, ...] = ()

    def may_replace(self, path: Path) -> bool:
        """A file of this kind, an empty one, or a word that holds the place under this kind's suffix."""
        size = path.stat().st_size
        if size == 0:
            return True
        if path.suffix.lower() in self.suffixes and size <= _LONGEST_WORD and path.read_bytes().strip().isalpha():
            return True
        try:
            return self.recognises(path)
        except BadInputError:
            return False


def check_outputs(outputs: Iterable[tuple[Path | None, Kind]], inputs: Iterable[Path | str | None] = ()) -> None:
    """Refuse an output that cannot be written, or would replace an input, another output or a file of another kind.

    Call it before the work starts. It creates nothing, and skips ``None``, so options can be passed as they are.
    """
    wanted = [(path, kind) for path, kind in outputs if path is not None]
    read = {_identity(Path(given)): given for given in inputs if given is not None}
    folders = {folder for path, _ in wanted for folder in _real(path).parents}
    written = set()
    for path, kind in wanted:
        identity = _identity(path)
        if identity in read:
            alias = "" if Path(read[identity]) == path else f" ({read[identity]})"
            raise BadInputError(f"{path} is one of the inputs{alias}, and would be overwritten")
        if identity in written or (_real(path) in folders and not path.is_dir()):
            raise BadInputError(f"{path} is given for two outputs, and one would replace the other")
        written.add(identity)
        try:
            _check_output(path, kind)
        except OSError as error:
            raise BadInputError(f"cannot write {path}: {error.strerror}") from None


def check_folder(path: Path) -> None:
    """Refuse a folder for results that cannot be created or written in. It creates nothing."""
    try:
        _try_writing_in(path)
    except OSError as error:
        raise BadInputError(f"cannot write in {path}: {error.strerror}") from None


def _check_output(path: Path, kind: Kind) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.stat()  # raises for a name that is too long, a loop of links, or a file in place of a folder
    if path.is_dir():
        raise BadInputError(f"{path} is a folder")
    if _standard_output(path) or (path.exists() and not path.is_file()):
        return
    if path.exists() and not kind.may_replace(path):
        raise BadInputError(f"{path} exists and is not {kind.name}; give another name, or delete it first")
    if path.exists() and not os.access(path, os.W_OK):
        raise BadInputError(f"{path} is read-only")
    _try_writing_in(_real(path).parent, path.name)


def _try_writing_in(folder: Path, name: str = "file") -> None:
    """Make the missing folders and the file in a scratch folder, as only the file system knows its own limits."""
    folder = _real(folder)
    nearest = next(candidate for candidate in (folder, *folder.parents) if candidate.exists())
    with tempfile.TemporaryDirectory(prefix=".", dir=nearest) as scratch:
        trial = scratch / folder.relative_to(nearest) / name
        trial.parent.mkdir(parents=True, exist_ok=True)
        trial.touch()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it does not raise on a loop of links


def _identity(path: Path) -> tuple[int, int] | Path:
    """The same for all names of one file, hard links included."""
    try:
        status = path.stat()
    except OSError:
        return _real(path)
    return status.st_dev, status.st_ino
