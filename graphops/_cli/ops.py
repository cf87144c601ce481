"""List the ops, with their slots and dtypes."""

import argparse

from .._declare.opdef import OpDef
from .._declare.registry import find_op
from .._dtypes import ALL, FLOATS, INTEGERS, NUMBERS, names
from .targets import load

_GROUPS = {"all dtypes": ALL, "numbers": NUMBERS, "floats": FLOATS, "integers": INTEGERS}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="OP | FILE.py", help="by default, all ops")


def run(options: argparse.Namespace) -> int:
    ops = [*map(find_op, load(options.targets).op_types)]
    width = max((len(op.type) for op in ops), default=0)
    for op in ops:
        gradient = ", gradient" if op.differentiable_inputs else ""
        print(f"{op.type:{width}}  {slots(op)}  ({dtypes(op)}{gradient})")
    print("\nSlots: * is a list, ? is optional, ~ is an intermediate output.")
    return 0


def slots(op: OpDef) -> str:
    return " -> ".join(", ".join(map(str, side)) for side in (op.inputs, op.outputs)).strip()


def dtypes(op: OpDef) -> str:
    groups = (name for name, group in _GROUPS.items() if set(group) == set(op.dtypes))
    return next(groups, names(op.dtypes))
