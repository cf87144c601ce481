"""`graphops check --reference REF.py --kernel NEW.py`."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import BadValue
from .._reports.setting import setting_of
from ..testing._calls.report import Result
from ..testing._isolation import Plan
from ..testing._options import Options
from .targets import run_file

if TYPE_CHECKING:
    from .._torch.kernels.files import Problem


def load_problem(arguments: argparse.Namespace) -> "Problem":
    if not (arguments.reference and arguments.kernel):
        raise BadValue("--reference and --kernel go together")
    from .._torch.kernels.files import Problem

    reference, kernel = Path(arguments.reference), Path(arguments.kernel)
    model, get_inputs, get_init = _defined(reference, "Model", "get_inputs", "get_init_inputs")
    [new] = _defined(kernel, "ModelNew")
    return Problem(reference.stem, model, get_inputs, get_init, kernel.stem, new)


def _defined(path: Path, *names: str) -> list[Any]:
    found = run_file(path)
    if missing := [name for name in names if not callable(found.get(name))]:
        raise BadValue(f"{path} does not define {' or '.join(missing)}")
    return [found[name] for name in names]


def kernel_plan(arguments: argparse.Namespace, options: Options) -> Plan:
    if arguments.targets or arguments.place:
        raise BadValue("--reference and --kernel take no op or --place; choose a --device")
    problem = load_problem(arguments)
    from .._torch.kernels.jobs import kernel_jobs

    words = ["graphops", "check"]
    for flag, path in {"--reference": arguments.reference, "--kernel": arguments.kernel}.items():
        words += [flag, str(Path(path).absolute())]
    words += ["--device", arguments.device] if arguments.device else []
    words += [x for size in arguments.size for x in ("--size", size)]
    words += [x for shape in arguments.shape for x in ("--shape", shape)]
    words += ["--strict"] * options.strict + ["--in-place"] * options.in_place
    words += ["--contiguous"] * arguments.contiguous

    def replay(result: Result, options: Options) -> str:
        own = ["--dtype", result.dtype, "--case", result.case, "--seed", str(options.seed)]
        return shlex.join([*words, *own])

    seeds, jobs = range(options.seed, options.seed + arguments.seeds), []
    for own in (replace(options, seed=seed) for seed in seeds):
        subjects = [*problem.subjects(arguments.device, own, strided=not arguments.contiguous)]
        jobs += kernel_jobs(subjects, arguments.dtype, own, replay, may_lack_backward=True)
    return Plan(jobs, [], setting_of(jobs[0].place, seeds) if jobs else {}, is_shareable=False)
