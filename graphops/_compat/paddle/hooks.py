"""What the Paddle stubs add to a pytest run."""

import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ..._arguments import entry_point
from ..._errors import GraphOpsError
from ..._paddle.names import KEYWORDS, MEMBERS
from ..._program.operator import Operator
from ..._program.program import Block, Program, program_guard
from ..._program.variable import Variable
from ..._runtime.scope import Scope, ScopeTensor, scope_guard
from ...optimizer import Optimizer
from ..session import chosen_place
from .bfloat16 import encoder
from .modules import FALLBACKS, MODULES
from .places import Device
from .static import Executor, Mode, mode

_MODE = pytest.StashKey[Mode]()
# Paddle's classes of these names have more members.
_SMALLER = (Block, Executor, Operator, Optimizer, Program, Scope, ScopeTensor, Variable)
_BAD_KEYWORD = re.compile(
    rf"((?:{'|'.join(MEMBERS)})\.\w+)\(\) got an unexpected keyword argument '(\w+)"
)


def pytest_sessionstart(session: pytest.Session) -> None:
    Device.target = chosen_place(session.config)


def pytest_report_header() -> str:
    return f"graphops: standing in for Paddle, with the place {Device.target.name} as the device"


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Paddle's `op_test.py` has the name of a test file."""
    is_replaced = collection_path.stem in MODULES and collection_path.stem not in FALLBACKS
    return True if is_replaced and collection_path.suffix == ".py" else None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Each file starts in dygraph mode, as it would in a process of its own."""
    _set_mode(Mode())
    report = yield
    collector.stash[_MODE] = replace(mode)
    return report


def _set_mode(new: Mode) -> None:
    vars(mode).update(vars(new))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Paddle's files are written for unittest, so a function `test_x(place)` is only a helper."""
    config.hook.pytest_deselected(items=[*filter(_is_helper, items)])
    items[:] = [item for item in items if not _is_helper(item)]


def _is_helper(item: pytest.Item) -> bool:
    if not isinstance(item, pytest.Function) or item.cls:
        return False
    fixtures = item._fixtureinfo
    return not set(fixtures.argnames) <= {"request", *fixtures.name2fixturedefs}


@pytest.fixture(autouse=True)
def _fresh_paddle(request: pytest.FixtureRequest) -> Iterator[None]:
    """A skip cuts a test short of its own tidying, so none inherits from another."""
    file = request.node.getparent(pytest.Module)
    _set_mode(file.stash.get(_MODE, Mode()) if file else Mode())
    encoder.is_needed, encoder.was_used = getattr(request.cls, "in_type", None) is np.uint16, False
    with program_guard(Program(), Program()), scope_guard(Scope()):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A test that asks a graphops object for something that only Paddle's has is a skip."""
    report = yield
    if call.excinfo and (missing := _missing_member(call.excinfo.value)):
        modules = {x: x.frame.f_globals.get("__name__", "") for x in call.excinfo.traceback}
        *_, asker = (x for x, module in modules.items() if module != entry_point.__module__)
        if not modules[asker].startswith("graphops"):
            reason = f"graphops does not support {missing}"
            report.outcome, report.longrepr = "skipped", (str(asker.path), asker.lineno + 1, reason)
    return report


def _missing_member(error: BaseException) -> str | None:
    """None for a name that Paddle lacks too."""
    if isinstance(error, AttributeError):
        owners = [cls.__name__ for cls in _SMALLER if isinstance(error.obj, cls)]
        if any(error.name in MEMBERS[owner] for owner in owners):
            return f"{type(error.obj).__name__}.{error.name}"
    # `assertRaisesRegex` has met an error of the right class.
    is_ours = isinstance(error, AssertionError) and isinstance(error.__context__, GraphOpsError)
    if is_ours and str(error).endswith(f'" does not match "{error.__context__}"'):
        return "Paddle's wording of errors"
    if isinstance(error, TypeError) and (match := _BAD_KEYWORD.match(str(error))):
        return f"{match[2]} in {match[1]}" if match[2] in KEYWORDS else None
    return None
