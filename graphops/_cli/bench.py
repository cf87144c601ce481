"""Time a kernel that passes its check, against its reference and the device's roofline."""

import argparse
from pathlib import Path

from .._errors import BadValue
from .._reports.files import require_writable
from ..testing._bench.benchmark import MEMORY, Benchmark
from ..testing._bench.places import bench_op
from .kernel_files import load_problem
from .targets import load


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="*", metavar="OP | FILE.py", help="one op, and the files that it needs")
    add("--place", help="where the op runs (default: the place that a file defines, or cpu)")
    add("--against", metavar="PLACE", help="the place to compare with (default: reference)")
    add("--reference", metavar="REF.py", help="a PyTorch model in KernelBench's form; it is run")
    add("--kernel", metavar="NEW.py", help="the ModelNew to time against --reference; it is run")
    add("--device", help="PyTorch's device for --kernel (default: its accelerator, or cpu)")
    add("--compile", action="store_true", help="also time torch.compile of --reference")
    add(
        "--shape",
        action="append",
        default=[],
        metavar="SPEC",
        help="time this shape: 4x4096, X=4x4096,Y=4096x64 or M=4,K=4096; may be repeated",
    )
    add("--dtype", help="default: that of the file's inputs, or float32")
    add("--backward", action="store_true", help="time the forward and the backward pass together")
    add(
        "--memory",
        type=float,
        default=MEMORY,
        metavar="GIB",
        help=f"what the check may need; a file's sizes are cut to fit (default: {MEMORY:g})",
    )
    add("--plot", metavar="FILE.svg", help="draw the times and the speed-ups over the sizes")


def run(options: argparse.Namespace) -> int:
    if options.plot:
        if Path(options.plot).suffix.lower() != ".svg":
            raise BadValue(f"a plot must be named *.svg, got {options.plot}")
        require_writable(Path(options.plot).absolute())
    result = _of_files(options) if options.reference or options.kernel else _of_op(options)
    print(result)
    if options.plot and result.ok:
        result.save_plot(options.plot)
    return 0 if result.ok else 1


def _of_files(options: argparse.Namespace) -> Benchmark:
    if options.targets or options.place or options.against:
        raise BadValue("--reference and --kernel take no op, --place or --against")
    problem = load_problem(options)
    from .._torch.kernels.bench import bench_problem

    return bench_problem(
        problem,
        options.device,
        options.dtype,
        shapes=options.shape,
        compile=options.compile,
        backward=options.backward,
        memory=options.memory,
    )


def _of_op(options: argparse.Namespace) -> Benchmark:
    if options.device or options.compile:
        raise BadValue("--device and --compile go with --reference and --kernel")
    targets = load(options.targets)
    if len(targets.op_types) != 1:
        raise BadValue("name one op to time, or give --reference and --kernel")
    return bench_op(
        targets.op_types[0],
        targets.place(options.place),
        shapes=options.shape,
        against=options.against and targets.place(options.against),
        dtype=options.dtype,
        backward=options.backward,
        memory=options.memory,
    )
