"""Run a saved or an ONNX model on the arrays of an .npz file."""

import argparse
from pathlib import Path

import numpy as np

from .._dtypes import Array, compute_type
from .._errors import BadValue, unknown_name
from .._reports.files import require_writable
from .._runtime.executor import Executor
from .._runtime.stepwise import Fallback
from .model_files import load_model, read_arrays, write_arrays
from .targets import load


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.onnx | FOLDER", help="an ONNX file, or what go.save wrote")
    add("files", nargs="*", metavar="FILE.py", help="files that declare ops or define a place")
    add("--inputs", metavar="FILE.npz", help="an array for each input, under its name")
    add("--output", metavar="FILE.npz", help="write the outputs there, under their names")
    add("--fetch", action="append", default=[], metavar="NAME", help="an output; may be repeated")
    add("--place", help="where it runs (default: the place that a file defines, or cpu)")
    add("--fallback", action="store_true", help="run on the CPU what the place has no kernel for")
    add("--profile", action="store_true", help="run it again, and print the time by op type")
    add("--trace", metavar="FILE.json", help="run it again, and write a trace for Perfetto")


def run(options: argparse.Namespace) -> int:
    for name in options.files:
        if not name.endswith(".py"):
            raise BadValue(f"expected a FILE.py, got {name!r}; the model's inputs go in --inputs")
    for name in filter(None, (options.output, options.trace)):
        require_writable(Path(name).absolute())
    place, feed = load(options.files).place(options.place), read_arrays(options.inputs)
    model = load_model(options.model, options.fetch)
    if not model.outputs:
        raise BadValue(f"{options.model} has no result that is left unread; name one with --fetch")
    block = model.program.global_block()
    for name in feed.keys() - block.vars:
        raise unknown_name("input", name, model.inputs)
    if missing := [repr(block.var(name)) for name in model.inputs if name not in feed]:
        raise BadValue(f"--inputs must have an array for {', '.join(missing)}")
    executor = Executor(Fallback(place) if options.fallback else place)
    arguments = model.program, feed, model.outputs
    outputs = dict(zip(model.outputs, executor.run(*arguments, scope=model.scope)))
    for name, y in outputs.items():
        print(f"{ascii(name)[1:-1]}: {y.dtype}{list(y.shape)}{_summary(y)}")
    if options.output:
        write_arrays(options.output, outputs)
    if options.profile or options.trace:
        profile = executor.profile(*arguments, scope=model.scope)
        if options.profile:
            print(f"\n{profile.by_op_type()}")
        if options.trace:
            profile.save_chrome_trace(options.trace)
    return 0


def _summary(y: Array) -> str:
    y = y.astype(compute_type(y.dtype), copy=False)
    numbers = y[~np.isnan(y)]
    parts = [f"from {numbers.min():.6g} to {numbers.max():.6g}"] if numbers.size else []
    parts += [f"{y.size - numbers.size:,} NaN"] * (numbers.size < y.size)
    return "".join(f", {part}" for part in parts)
