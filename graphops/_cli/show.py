"""Print an op's declaration, or the source that is generated for it."""

import argparse
import inspect
from typing import cast

from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.registry import find_op
from .._device.starter import starter
from .._dtypes import DType, as_dtype, float32, names
from .._errors import BadDType, BadValue
from .._runtime.place import Graph, Place
from .._runtime.places import as_place, place_factory
from ..testing._calls.instance import generator, instantiate
from ..testing._cases.derive import cases_of
from ..testing._gradients.numeric import Differences, Objective
from .ops import slots
from .targets import load

KERNELS = ("forward", "gradient", "numeric-gradient")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="+", metavar="OP | FILE.py")
    parser.add_argument("--source", choices=KERNELS, help="print this kernel, for the first sample")
    parser.add_argument("--dtype", help="the kernel's dtype (default: float32, if the op has it)")
    parser.add_argument("--target", metavar="PLACE", help="whose source to print (default: cpu)")
    parser.add_argument(
        "--starter", action="store_true", help="print a C file to write your own kernels in"
    )


def run(options: argparse.Namespace) -> int:
    for op in map(find_op, load(options.targets).op_types):
        if options.starter:
            print(starter(op, _dtype(op, options.dtype)))
        elif options.source or options.target or options.dtype:
            print(source(op, options.source or "forward", options.dtype, options.target))
        else:
            print(declaration(op))
    return 0


def declaration(op: OpDef) -> str:
    facts = {
        "slots": slots(op),
        "attributes": "; ".join(map(str, op.attributes)) or "none",
        "dtypes": names(op.dtypes),
        "gradient": ", ".join(slot.name for slot in op.differentiable_inputs) or "none",
        "builder": f"graphops.ops.{op.name}",
    }
    lines = [op.type, *(f"  {name + ':':12}{fact}" for name, fact in facts.items())]
    return "\n".join([*lines, "", inspect.getsource(op.body)])


def source(op: OpDef, kernel: str, dtype: str | None, target: str | None) -> str:
    if isinstance(op, GradientDef):
        raise BadValue(
            f"for the source of {op.type}, use: show {op.forward.type} --source gradient"
        )
    place = _generator(target or "cpu")
    texts = [place.source(graph) for graph in _graphs(op, kernel, _dtype(op, dtype))]
    if None in texts:
        raise BadValue(f"place {place.name} generates no source")
    return "\n".join(filter(None, texts))


def _dtype(op: OpDef, dtype: str | None) -> DType:
    chosen = as_dtype(dtype) if dtype else float32 if float32 in op.dtypes else op.dtypes[0]
    if chosen not in op.dtypes:
        raise BadDType(f"op {op.type} has the dtypes {names(op.dtypes)}, got {chosen}")
    return chosen


def _generator(target: str) -> Place:
    """A place whose `source` is a class method is not opened, so it needs no device."""
    factory = place_factory(target.partition(":")[0])
    is_static = inspect.ismethod(getattr(factory, "source", None))
    return cast(Place, factory) if is_static else as_place(target)


def _graphs(op: OpDef, kernel: str, dtype: DType) -> list[Graph]:
    instance = instantiate(op, cases_of(op)[0], dtype, seed=0)
    invocation = instance.invocation
    if kernel == "forward":
        return [invocation.graph()]
    if not (invocation.varying and invocation.weighted):
        raise BadValue(f"op {op.type} has no gradient in {dtype}")
    cotangents = invocation.cotangents(generator(0))
    if kernel == "gradient":
        return [invocation.backward(cotangents).graph()]
    objective = Objective.of(invocation, cotangents)
    each = [
        Differences(objective, x) for slot in invocation.varying for x in invocation.inputs[slot]
    ]
    return [differences.graph(differences.group_size) for differences in each]
