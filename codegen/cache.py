"""Compiled code on disk: private to the user, safe in parallel, and checked when read."""

import hashlib
import math
import os
import stat
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from graphops.backend import PlaceError


def digest(*parts: str | bytes) -> str:
    data = b"\0".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(data).hexdigest()[:32]


class DiskCache:
    """A binary is named by its content. Each key that it serves is a small file with that name."""

    def __init__(self) -> None:
        chosen = os.environ.get("GRAPHOPS_CACHE")
        self.folder = Path(chosen or platformdirs.user_cache_dir("graphops")).absolute() / "kernels"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.folder.stat()
        except OSError as error:
            raise self._unusable(error.strerror) from None
        if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise self._unusable("other users can write to it")

    def _unusable(self, cause: str | None) -> PlaceError:
        return PlaceError(
            f"cannot keep compiled kernels in {self.folder}: {cause}; "
            "set GRAPHOPS_CACHE to a folder of your own"
        )

    def obtain(
        self, keys: dict[str, str], build: Callable[[list[str]], bytes], jobs: int, most: int
    ) -> dict[str, Path]:
        """The binary for each source in `keys`. Those missing are built `most` at a time."""
        paths = {source: path for source, key in keys.items() if (path := self.find(key))}
        missing = [source for source in keys if source not in paths]
        count = max(min(jobs, len(missing)), math.ceil(len(missing) / most))
        batches = [missing[i::count] for i in range(count)]
        with ThreadPoolExecutor(jobs) as threads:
            for batch, binary in zip(batches, threads.map(build, batches)):
                paths |= dict.fromkeys(batch, self.store([keys[x] for x in batch], binary))
        return paths

    def find(self, key: str) -> Path | None:
        """The binary for a key, unless it is missing or damaged."""
        try:
            path = self.folder / f"{(self.folder / key).read_text('ascii')}.bin"
            return path if digest(path.read_bytes()) == path.stem else None
        except (OSError, ValueError):
            return None

    def store(self, keys: list[str], binary: bytes) -> Path:
        name = digest(binary)
        self._write(f"{name}.bin", binary)
        for key in keys:
            self._write(key, name.encode())
        return self.folder / f"{name}.bin"

    def _write(self, name: str, data: bytes) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
                file.write(data)
            os.replace(file.name, self.folder / name)
        except OSError as error:
            raise self._unusable(error.strerror) from None
