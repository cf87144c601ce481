"""The `graphops` command. Each subcommand is a module with `configure` and `run`."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence

from .._errors import GraphOpsError
from . import bench, cache, check, ops, run, show

COMMANDS = {"ops": ops, "show": show, "check": check, "run": run, "bench": bench, "cache": cache}


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 for success, 1 if a check did not pass, and 2 for bad input."""
    parser = argparse.ArgumentParser(prog="graphops")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.configure(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    words = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(words)
    options.command_line = shlex.join([parser.prog, *words])
    try:
        return int(COMMANDS[options.command].run(options))
    except GraphOpsError as error:
        print(f"graphops: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
