"""Writing report files, each whole or not at all."""

import os
from collections.abc import Sequence
from pathlib import Path

from .._errors import BadValue
from .findings import Findings
from .junit import as_junit
from .page import as_html

_FORMATS = {".html": as_html, ".json": Findings.as_json, ".xml": as_junit}


def report_paths(names: Sequence[str]) -> list[Path]:
    """Refuses before the run what could not be written after it."""
    paths = [Path(name).absolute() for name in names]
    for path in paths:
        if path.suffix.lower() not in _FORMATS:
            raise BadValue(f"a report must be named *.html, *.json or *.xml, got {path.name}")
        require_writable(path)
    return paths


def require_writable(path: Path) -> None:
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise BadValue(f"cannot write {path}: it must be a file in a folder that can be written")


def write_reports(findings: Findings, paths: Sequence[Path]) -> None:
    for path in paths:
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_text(_FORMATS[path.suffix.lower()](findings), "utf-8", "backslashreplace")
            draft.replace(path)
        except OSError as error:
            raise BadValue(f"cannot write {path}: {error.strerror}") from None
        finally:
            draft.unlink(missing_ok=True)
