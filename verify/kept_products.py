"""The emulator's costly matrix products, kept in the user's cache.

Each is filed under its operands' values, so nothing that has changed can be found there.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from ttport.common.files import atomic_write
from ttport.common.sources import kit_code
from ttport.emulator import products

MOST_BYTES = 2 << 30


@dataclass
class _Folder:
    path: Path
    prefix: str  # stands for the emulator's code
    room: int  # bytes that this run may still add

    def _file(self, key: str) -> Path:
        return self.path / f"{self.prefix}-{key}.npy"

    def get(self, key: str) -> np.ndarray | None:
        with contextlib.suppress(OSError, ValueError, EOFError):  # it is only a cache
            product: np.ndarray = np.load(self._file(key))
            self._file(key).touch()
            return product
        return None

    def put(self, key: str, product: np.ndarray) -> None:
        if product.nbytes > self.room:
            return
        self.room -= product.nbytes
        with contextlib.suppress(OSError), atomic_write(self._file(key)) as file:
            np.save(file, product)

    def drop_the_least_recent(self) -> None:
        with contextlib.suppress(OSError):  # another run may be at it too
            files = {path: path.stat() for path in self.path.glob("*.npy")}
            total = 0
            for path in sorted(files, key=lambda path: -files[path].st_mtime):
                total += files[path].st_size
                if total > MOST_BYTES:
                    path.unlink()


@contextlib.contextmanager
def reusing_products(keep_new: bool = True) -> Iterator[None]:
    path = platformdirs.user_cache_path("ttport") / "products"
    folder = _Folder(path, kit_code("emulator.chip")[:8], room=MOST_BYTES if keep_new else 0)
    try:
        with products.using(folder):
            yield
    finally:
        if keep_new:
            folder.drop_the_least_recent()
