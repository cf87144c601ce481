"""The failures that a user has listed, with reasons, in graphops.toml."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, get_args

from .._dtypes import DTYPES
from .._errors import BadValue, GraphOpsError, unknown_name
from ..testing._calls.report import Check, Result
from ..testing._oracle.compare import GRADES

DEFAULT_FILE = "graphops.toml"
_TABLE = "known_failure"
_CHOICES = {
    "dtype": [dtype.name for dtype in DTYPES],
    "check": get_args(Check),
    "grade": GRADES,
}


@dataclass(frozen=True)
class KnownFailure:
    """What is left as None matches anything. `case` may have shell wildcards."""

    op: str
    reason: str
    place: str | None = None
    dtype: str | None = None
    check: str | None = None
    case: str | None = None
    # The worst that it excuses.
    grade: str | None = None

    def matches(self, result: Result) -> bool:
        return (
            self.op == result.op
            and self.place in (None, result.place)
            and self.dtype in (None, result.dtype)
            and self.check in (None, result.check)
            and (self.case == result.case or fnmatchcase(result.case, self.case or "*"))
        )

    def excuses(self, result: Result) -> bool:
        rank = _CHOICES["grade"].index
        is_worse = self.grade and result.grade and rank(result.grade) > rank(self.grade)
        return self.matches(result) and not is_worse

    def __str__(self) -> str:
        words = [self.op, self.check, self.dtype, self.place and f"on {self.place}"]
        return " ".join(filter(None, [*words, self.case and f"case {self.case}"]))


def read_known_failures(path: str | None) -> list[KnownFailure]:
    """With no path, those of the current folder's file, if there is one."""
    file = Path(path or DEFAULT_FILE)
    if path is None and not file.exists():
        return []
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
        for key in document.keys() - {_TABLE}:
            raise unknown_name("table", key, [_TABLE])
        entries = document.get(_TABLE, [])
        if not (isinstance(entries, list) and all(isinstance(x, dict) for x in entries)):
            raise BadValue(f"each entry must start with [[{_TABLE}]]")
    except UnicodeDecodeError as error:
        raise BadValue(f"{file} must be saved as UTF-8: {error}") from None
    except (OSError, ValueError) as error:
        raise BadValue(f"{file}: {error}") from None
    known = []
    for number, entry in enumerate(entries, 1):
        try:
            known.append(_parse(entry))
        except GraphOpsError as error:
            raise BadValue(f"{file}, {_TABLE} {number}: {error}") from None
    return known


def add_known_failures(file: Path, entries: Sequence[KnownFailure]) -> None:
    """At the end of the file, so that all that the user wrote stays as it is."""
    tables = "".join(map(_as_table, entries))
    try:
        earlier = file.read_text("utf-8-sig") if file.exists() else ""
        tables = f"\n{tables}" if earlier and not earlier.endswith("\n") else tables
        tomllib.loads(earlier + tables)
        with file.open("a", encoding="utf-8") as stream:
            stream.write(tables if earlier else tables.lstrip())
    except tomllib.TOMLDecodeError:
        raise BadValue(f"cannot add to {file}: start each entry with [[{_TABLE}]]") from None
    except OSError as error:
        raise BadValue(f"cannot write {file}: {error.strerror}") from None


def _as_table(entry: KnownFailure) -> str:
    def quoted(text: str) -> str:
        """A JSON string is a TOML string, if all that it holds can be printed."""
        return json.dumps("".join(c if c.isprintable() else " " for c in text), ensure_ascii=False)

    keys = sorted(vars(entry), key=lambda key: key == "reason")
    lines = (f"{key} = {quoted(value)}\n" for key in keys if (value := getattr(entry, key)))
    return f"\n[[{_TABLE}]]\n{''.join(lines)}"


def _parse(entry: Mapping[str, Any]) -> KnownFailure:
    keys = [field.name for field in fields(KnownFailure)]
    for key, value in entry.items():
        if key not in keys:
            raise unknown_name("key", key, keys)
        if not (isinstance(value, str) and value.strip()):
            raise BadValue(f"{key} must be one string that is not empty, got {value!r}")
        if value.strip() not in _CHOICES.get(key, [value.strip()]):
            raise unknown_name(key, value, _CHOICES[key])
    for key in ("op", "reason"):
        if key not in entry:
            raise BadValue(f"it has no {key}")
    if entry["op"].endswith("_grad"):
        raise BadValue(f'write op = "{entry["op"].removesuffix("_grad")}" and check = "gradient"')
    return KnownFailure(**{key: value.strip() for key, value in entry.items()})
