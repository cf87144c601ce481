"""The share of the processors that Linux allows this process, as `docker --cpus` sets it."""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path


@cache
def cpu_quota(process: Path = Path("/proc/self")) -> int | None:
    """In cores, rounded up: the tightest quota of the process's groups and of those above them."""
    return min(filter(None, map(_quota, _groups(process))), default=None)


def _groups(process: Path) -> Iterator[Path]:
    # Version 2 has one hierarchy, whose list of controllers is empty.
    paths = {
        "cgroup" if controllers else "cgroup2": Path(path)
        for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)$", _read(process / "cgroup"))
        if not controllers or "cpu" in controllers.split(",")
    }
    mounts = r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, mount, kind, options in re.findall(mounts, _read(process / "mountinfo")):
        if kind in paths and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container sees only its own part of the hierarchy, which starts at `root`.
            top = _unescaped(root)
            if paths[kind].is_relative_to(top) and ".." not in paths[kind].parts:
                group = paths[kind].relative_to(top)
                yield from (_unescaped(mount) / x for x in (group, *group.parents))


def _quota(group: Path) -> int | None:
    files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    words = " ".join(_read(group / name) for name in files).split()
    # No limit is "max" in version 2, and -1 in version 1.
    if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
        return math.ceil(int(words[0]) / int(words[1]))
    return None


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
