"""One report from the generated tests of a pytest run, whichever xdist workers ran them.

Results ride on pytest's own test reports, so workers need no shared folder.
"""

import json
import re
import shlex
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from .._errors import GraphOpsError
from ..testing._calls.report import Result, as_record, from_record, outcome
from .files import report_paths, write_reports
from .findings import DTYPE_ORDER, Findings
from .known import KnownFailure, read_known_failures
from .setting import merged, setting_of

_GENERATED = re.compile(
    rf"::Test_(.+)_({'|'.join(DTYPE_ORDER)})::test_(forward|gradient|rule|second_order)$"
)


def install(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        known = [KnownFailure(**entry) for entry in config.workerinput["graphops_known"]]
        here, roots = config.invocation_params.dir, config.workerinput["graphops_roots"]
        originals = {f"{here / Path(root).name}/": f"{root}/" for root in roots}
        config.pluginmanager.register(Sender(Findings(known), originals))
        return
    try:
        gatherer = Gatherer(config)
    except GraphOpsError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(Sender(gatherer.findings, {}))
    config.pluginmanager.register(gatherer)


class Sender:
    """Runs where the tests run. `originals` maps the folders that xdist copied to the user's."""

    def __init__(self, findings: Findings, originals: dict[str, str]) -> None:
        self.findings, self.originals = findings, originals

    def _at_home(self, result: Result) -> Result:
        for copy, original in self.originals.items():
            words = (word.replace(copy, original, 1) for word in shlex.split(result.replay))
            reason = result.reason.replace(copy, original)
            result = replace(result, replay=shlex.join(words), reason=reason)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        run = getattr(getattr(item, "instance", None), "graphops_run", None)
        if call.when == "call" and run:
            job, results = run
            report.graphops_setting = setting_of(job.place, [job.options.seed])
            results = [*map(self._at_home, results)]
            report.graphops_results = json.dumps([*map(as_record, results)])
            excused = self.findings.excused(results)
            if report.failed and outcome(excused) not in ("fail", "unproven"):
                report.outcome = "skipped"
                report.wasxfail = next(result.known for result in excused if result.known)
        return report


class Gatherer:
    """Runs in the process that the user started."""

    def __init__(self, config: pytest.Config) -> None:
        options = config.option
        self.paths = report_paths(options.graphops_report)
        is_selection = (
            options.keyword
            or options.deselect
            or getattr(options, "lf", False)
            or any("::" in argument for argument in config.args)
        )
        known = read_known_failures(options.graphops_config)
        self.findings = Findings(known, covers=lambda entry: not is_selection)
        self.findings.command = shlex.join(["pytest", *map(str, config.invocation_params.args)])
        self.lost: list[pytest.TestReport] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["graphops_known"] = [*map(vars, self.findings.known)]
        spec = node.gateway.spec
        copied = node.nodemanager.roots if spec.chdir or not spec.popen else []
        node.workerinput["graphops_roots"] = [*map(str, copied)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "graphops_results"):
            self.findings.results += map(from_record, json.loads(report.graphops_results))
            self.findings.setting = merged(self.findings.setting, vars(report)["graphops_setting"])
        elif report.failed:
            self.lost.append(report)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        findings = self.findings
        places = {result.place for result in findings.results}
        place = places.pop() if len(places) == 1 else "an unknown place"
        # A test that took its worker down sent no results, but its name says what it checked.
        for report in self.lost:
            if match := _GENERATED.search(report.nodeid):
                op, dtype, method = match.groups()
                check: Any = method.replace("_", " ")
                why, replay = report.longreprtext, shlex.join(["pytest", report.nodeid])
                findings.results.append(
                    Result(op, place, dtype, check, "*", "fail", why, replay=replay)
                )
        ran_out = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        findings.is_complete = ran_out and not (session.shouldfail or session.shouldstop)
        write_reports(findings, self.paths)
        if findings.complaints and exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for doubt in self.findings.doubts:
            terminalreporter.line(doubt, yellow=True)
        for complaint in self.findings.complaints:
            terminalreporter.line(complaint, red=True)
        for path in self.paths:
            terminalreporter.line(f"graphops report: {path}")
