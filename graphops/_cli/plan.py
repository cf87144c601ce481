"""From the arguments of `graphops check` to its jobs."""

import argparse
from dataclasses import replace
from typing import Any

from .._declare.registry import find_op
from .._device.custom import collecting_rejections
from .._dtypes import as_dtype
from .._errors import BadValue
from .._reports.known import KnownFailure
from .._reports.setting import setting_of
from .._runtime.place import Place
from ..testing._cases.select import select_cases
from ..testing._check import jobs_for
from ..testing._isolation import Plan
from ..testing._options import Options
from .kernel_files import kernel_plan
from .model_files import is_model
from .targets import is_shareable, load


def add_selection(parser: argparse.ArgumentParser) -> None:
    """The flags that say what is checked, and how strictly."""
    add = parser.add_argument
    add("targets", nargs="*", metavar="OP | FILE.py | MODEL", help="by default, all ops")
    add("--place", help="where the kernels run (default: the place that a file defines, or cpu)")
    add("--reference", metavar="REF.py", help="a PyTorch model in KernelBench's form; it is run")
    add("--kernel", metavar="NEW.py", help="the ModelNew to hold to --reference; it is run")
    add("--device", help="PyTorch's device for --kernel (default: its accelerator, or cpu)")
    add("--contiguous", action="store_true", help="give --kernel only contiguous tensors")
    add("--inputs", metavar="FILE.npz", help="a model's inputs, by name (default: generated)")
    add("--save-test", metavar="FILE.py", help="write a model's first wrong call as a test")
    add("--dtype", action="append", help="only this dtype; may be repeated")
    add("--case", action="append", help="only the cases with this id or wildcard; may be repeated")
    add("--seed", type=int, default=0, help="the seed of the data (default: 0)")
    add("--seeds", type=int, default=1, metavar="N", help="sweep N seeds, from --seed on")
    add(
        "--shape",
        action="append",
        default=[],
        metavar="SPEC",
        help="also try this shape: 4x4096, X=4x4096,Y=4096x64 or M=4,K=4096; "
        "for a model, INPUT=2x16; may be repeated",
    )
    add(
        "--size",
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="what the kernel supports, as in K=16,32,...,8192 or E=64,128; "
        "for a model, one of its named sizes, as in batch=4; may be repeated",
    )
    add("--strict", action="store_true", help="fail results that are imprecise")
    add("--finite", action="store_true", help="leave out inputs that hold NaN or infinity")
    add("--forward-only", action="store_true", help="leave out gradients")
    add("--in-place", action="store_true", help="let kernels overwrite their inputs")


def options_of(arguments: argparse.Namespace, *, fail_fast: bool) -> Options:
    sizes = {}
    for text in arguments.size:
        name, _, values = map(str.strip, text.partition("="))
        if not (name and values):
            raise BadValue(f"--size takes NAME=VALUES, such as K=16,32,...,8192, got {text!r}")
        if name in sizes:
            raise BadValue(f"--size names {name} twice; list all of its values in one")
        sizes[name] = values
    return Options(
        arguments.seed,
        arguments.case or ["*"],
        shapes=arguments.shape,
        sizes=sizes,
        strict=arguments.strict,
        finite=arguments.finite,
        backward=not arguments.forward_only,
        in_place=arguments.in_place,
        fail_fast=fail_fast,
        budget=arguments.budget,
    )


def plan(arguments: argparse.Namespace, options: Options) -> Plan:
    """Among several ops, a selection leaves out those that it does not fit."""
    if arguments.inputs or arguments.save_test:
        raise BadValue("--inputs and --save-test go with MODEL.onnx or a saved model's folder")
    if arguments.reference or arguments.kernel:
        return kernel_plan(arguments, options)
    if arguments.device or arguments.contiguous:
        raise BadValue("--device and --contiguous go with --reference and --kernel")
    with collecting_rejections() as rejections:
        targets = load(arguments.targets)
        place = targets.place(arguments.place)
    seeds = range(options.seed, options.seed + arguments.seeds)
    jobs = []
    for op_type, own in _fitted(targets.op_types, place, options).items():
        op = find_op(op_type)
        dtypes = arguments.dtype
        if len(targets.op_types) > 1:
            dtypes = dtypes and [dtype for dtype in dtypes if as_dtype(dtype) in op.dtypes]
            if dtypes == [] or (arguments.case and not select_cases(op, own.cases, own.shapes)):
                continue
        for seed in seeds:
            jobs += jobs_for(op.type, place, dtypes, replace(own, seed=seed))
    return Plan(jobs, rejections, setting_of(place, seeds), is_shareable(place))


def _fitted(op_types: list[str], place: Place, options: Options) -> dict[str, Options]:
    """Each op gets the shapes and the sizes that it takes. One that no op takes is an error."""

    if not (options.shapes or options.sizes):
        return dict.fromkeys(op_types, options)
    # Fitting takes a while, and is of no use to an op that has no kernel.
    kernels = place.supported_dtypes
    tried = [op for op in op_types if kernels(op) or kernels(f"{op}_grad")] or op_types[:1]

    def takers(**switch: Any) -> set[str]:
        refusals = {}
        for op_type in tried:
            try:
                jobs_for(op_type, place, None, Options(**switch))
            except BadValue as error:
                refusals[op_type] = error
        if len(refusals) == len(tried):
            raise refusals[tried[0]]
        return {*tried} - refusals.keys()

    shapes = {shape: takers(shapes=[shape]) for shape in options.shapes}
    sizes = {name: takers(sizes={name: text}) for name, text in options.sizes.items()}
    return {
        op_type: replace(
            options,
            shapes=[shape for shape, ops in shapes.items() if op_type in ops],
            sizes={name: options.sizes[name] for name, ops in sizes.items() if op_type in ops},
        )
        for op_type in op_types
    }


def covers(arguments: argparse.Namespace, entry: KnownFailure) -> bool:
    """Whether the run tries every case that the entry stands for."""
    dtypes = [as_dtype(dtype).name for dtype in arguments.dtype or ()]
    return (
        not any(map(is_model, arguments.targets))
        and not (arguments.finite or arguments.size or arguments.budget)
        and (not arguments.forward_only or entry.check == "forward")
        and (not dtypes or entry.dtype in dtypes)
        and (not arguments.case or entry.case in arguments.case)
    )
