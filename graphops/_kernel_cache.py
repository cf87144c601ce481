"""Compiled code on disk: private to the user, bounded, safe in parallel, and checked when read.

A binary is named by its content. Each key that it serves is a small file with that name. Nothing
is locked: another process may delete any file at any time, which costs only a compilation.
"""

import ctypes
import hashlib
import math
import os
import re
import secrets
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ._errors import PlaceError

LIMIT_BYTES = 1 << 30
_BLOCK_BYTES = 4096
# Grows by a byte for each block that is stored, which tells when to measure the folder again.
_TALLY = "graphops.tally"
_DIGEST = "[0-9a-f]{32}"
# Ends the key of a template's bytecode, which is not counted as a kernel.
_TEMPLATE = ".graphops-template"
_OWN_NAME = re.compile(rf"{_DIGEST}(\.bin|\.graphops-partial|\{_TEMPLATE})?")


def digest(*parts: str | bytes) -> str:
    data = b"\0".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(data).hexdigest()[:32]


def cache_folder() -> Path:
    chosen = os.environ.get("GRAPHOPS_CACHE") or platformdirs.user_cache_dir("graphops")
    try:
        return Path(chosen).expanduser().absolute() / "kernels"
    except RuntimeError:
        raise _unusable(chosen, "that home folder is unknown") from None


class DiskCache:
    def __init__(self) -> None:
        self.folder = cache_folder()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.folder.stat()
        except OSError as error:
            raise _unusable(self.folder, error.strerror) from None
        if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise _unusable(self.folder, "other users can write to it")

    def obtain(
        self, keys: dict[str, str], build: Callable[[list[str]], bytes], jobs: int, most: int
    ) -> dict[str, bytes]:
        """The binary for each source in `keys`. Those missing are built `most` at a time."""
        read = cache(self._binary)
        binaries = {source: x for source, key in keys.items() if (x := read(self._name(key)))}
        missing = [source for source in keys if source not in binaries]
        count = max(min(jobs, len(missing)), math.ceil(len(missing) / most))
        batches = [missing[i::count] for i in range(count)]
        with ThreadPoolExecutor(jobs) as threads:
            for batch, binary in zip(batches, threads.map(build, batches)):
                self._store([keys[x] for x in batch], binary)
                binaries |= dict.fromkeys(batch, binary)
        return binaries

    def template(self, key: str) -> bytes | None:
        """The bytecode that was kept for a template."""
        return self._binary(self._name(key + _TEMPLATE))

    def keep_template(self, key: str, bytecode: bytes) -> None:
        self._store([key + _TEMPLATE], bytecode)

    def load(self, binary: bytes) -> ctypes.CDLL:
        """A shared library, which is stored again if it has been deleted meanwhile."""
        name = digest(binary)
        for _ in range(8):
            if self._binary(name) is None:
                self._store([], binary)
            try:
                return ctypes.CDLL(str(self.folder / f"{name}.bin"))
            except OSError as error:
                cause = error
        raise PlaceError(
            f"cannot load a compiled kernel: {cause}; "
            "set GRAPHOPS_CACHE to a folder from which programs may run"
        )

    def _name(self, key: str) -> str:
        return (_use(self.folder / key) or b"").decode("ascii", "replace")

    def _binary(self, name: str) -> bytes | None:
        """None if it is missing or damaged."""
        data = _use(self.folder / f"{name}.bin") if re.fullmatch(_DIGEST, name) else None
        return data if data and digest(data) == name else None

    def _store(self, keys: list[str], binary: bytes) -> None:
        name = digest(binary)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(_on_disk(len(binary)) + len(keys) * _BLOCK_BYTES)
            self._write(f"{name}.bin", binary)
            for key in keys:
                self._write(key, name.encode())
        except FileNotFoundError:
            pass  # The cache is being cleared.
        except OSError as error:
            raise _unusable(self.folder, error.strerror) from None

    def _write(self, name: str, data: bytes) -> None:
        """An intact file stays: on NFS, replacing a library crashes other hosts that loaded it."""
        path, partial = (
            self.folder / name,
            self.folder / f"{secrets.token_hex(16)}.graphops-partial",
        )
        try:
            partial.touch(0o600)
            partial.write_bytes(data)
            try:
                os.link(partial, path)
            except OSError:
                # It exists, or this file system has no links.
                if _use(path) != data:
                    os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Listing the folder is slow, so each time that it is done frees an eighth of the limit."""
        spare = LIMIT_BYTES // 8
        with (self.folder / _TALLY).open("ab") as tally:
            is_new = tally.tell() == 0
            tally.write(bytes(size // _BLOCK_BYTES))
            if is_new or tally.tell() * _BLOCK_BYTES > spare:
                tally.truncate(1)
                trim(self.folder, LIMIT_BYTES - spare - size)


class Entry(NamedTuple):
    last_used: int
    size: int
    path: Path

    def is_own(self) -> bool:
        """The folder may hold another program's files, and those too may be named by a hash."""
        try:
            data = self.path.read_bytes()
        except OSError:
            return False
        if self.path.suffix == ".bin":
            return digest(data) == self.path.stem
        return bool(self.path.suffix or re.fullmatch(_DIGEST.encode(), data))


def entries(folder: Path) -> list[Entry]:
    """The files that are named as the cache names them, the least recently used first."""
    found = []
    with suppress(FileNotFoundError):
        for name in filter(_OWN_NAME.fullmatch, os.listdir(folder)):
            with suppress(FileNotFoundError):
                status = (folder / name).lstat()
                if stat.S_ISREG(status.st_mode):
                    found.append(Entry(status.st_mtime_ns, _on_disk(status.st_size), folder / name))
    return sorted(found)


def trim(folder: Path, size: int) -> int:
    """Delete the least recently used files until `size` bytes are left. Gives the bytes freed."""
    found = entries(folder)
    excess, freed = sum(entry.size for entry in found) - size, 0
    for entry in found:
        if freed < excess and entry.is_own():
            entry.path.unlink(missing_ok=True)
            freed += entry.size
    return freed


def clear(folder: Path) -> int:
    (folder / _TALLY).unlink(missing_ok=True)
    return trim(folder, 0)


def _use(path: Path) -> bytes | None:
    """A file's content. Its date becomes that of this use, since many mounts record no reads."""
    with suppress(OSError):
        os.utime(path)
    try:
        return path.read_bytes()
    except OSError:
        return None


def _on_disk(size: int) -> int:
    return max(math.ceil(size / _BLOCK_BYTES), 1) * _BLOCK_BYTES


def _unusable(folder: Path | str, cause: str | None) -> PlaceError:
    return PlaceError(
        f"cannot keep compiled kernels in {folder}: {cause}; "
        "set GRAPHOPS_CACHE to a folder of your own"
    )
