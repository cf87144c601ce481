"""The pytest plugin.

pytest loads it in every project of the environment. So it is installed as the top-level package
`graphops_pytest`, and imports nothing of graphops until one of its options is given.
"""

import importlib

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("graphops")
    group.addoption(
        "--graphops-compat",
        choices=["paddle", "torch_npu"],
        help="run this framework's operator tests on graphops, through stub modules",
    )
    group.addoption(
        "--graphops-place",
        metavar="NAME",
        help="the place that stands in for the device, such as reference or cuda:0 (default: cpu)",
    )
    group.addoption(
        "--graphops-report",
        action="append",
        default=[],
        metavar="FILE",
        help="write the results of generated tests to FILE.html, .json or .xml; may be repeated",
    )
    group.addoption(
        "--graphops-config",
        metavar="FILE",
        help="the list of known failures (default, with --graphops-report: graphops.toml)",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.graphops_report or config.option.graphops_config:
        importlib.import_module("graphops._reports.pytest_hooks").install(config)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, because a conftest.py may import the framework."""
    options = early_config.known_args_namespace
    if options.graphops_compat:
        importlib.import_module(f"graphops._compat.{options.graphops_compat}").install(early_config)
    elif options.graphops_place:
        raise pytest.UsageError("--graphops-place needs --graphops-compat")
