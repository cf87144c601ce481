"""`graphops check MODEL`."""

import argparse
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from .._device.custom import collecting_rejections
from .._dtypes import as_dtype
from .._errors import BadValue
from .._reports.files import require_writable
from .._reports.setting import setting_of
from .._runtime.place import Place
from ..testing._calls.report import Result
from ..testing._isolation import Plan
from ..testing._models.jobs import model_jobs
from ..testing._models.recording import ModelCall, record
from ..testing._models.report import describe_lacking, first_wrong
from ..testing._models.saved_test import require_test_path, save_test
from ..testing._options import Options
from .model_files import is_model, is_onnx, load_model, read_arrays
from .targets import Targets, is_shareable, load


class ModelCheck:
    """Calling it gives the plan. Here --size and --shape are about the model's inputs."""

    def __init__(self, arguments: argparse.Namespace, options: Options) -> None:
        self.arguments, self.options = arguments, replace(options, sizes={}, shapes=())
        self.path, *more = filter(is_model, arguments.targets)
        if more or arguments.seeds != 1 or arguments.reference or arguments.kernel:
            raise BadValue("check one model with one seed, and without --reference or --kernel")
        self.others = [target for target in arguments.targets if target != self.path]
        self.sizes = {name: x[0] for name, x in _parsed("size", "batch=4", arguments.size).items()}
        self.shapes = _parsed("shape", "input_ids=2x16", arguments.shape)
        if arguments.save_test:
            require_writable(require_test_path(arguments.save_test).absolute())
        if is_onnx(self.path):
            # It needs none of the user's ops, so no child that a crash has started repeats this.
            self.calls  # noqa: B018

    @cached_property
    def calls(self) -> dict[str, ModelCall]:
        feed = read_arrays(self.arguments.inputs)
        return record(load_model(self.path), feed, self.sizes, self.shapes, self.options.seed)

    def __getstate__(self) -> dict[str, object]:
        """A child that is spawned, and not forked, records the calls for itself."""
        return {name: value for name, value in vars(self).items() if name != "calls"}

    def _load(self) -> tuple[Targets, Place, list[str]]:
        with collecting_rejections() as rejections:
            targets = load(self.others)
            return targets, targets.place(self.arguments.place), rejections

    def __call__(self) -> Plan:
        targets, place, rejections = self._load()
        names_ops = not all(target.endswith(".py") for target in self.others)
        dtypes = [*map(as_dtype, self.arguments.dtype or ())]
        calls = {
            id: call
            for id, call in self.calls.items()
            if (call.op.type in targets.op_types or not names_ops)
            and (call.dtype in dtypes or not dtypes)
        }
        jobs = model_jobs(calls, place, self.options, lambda case: self._replay(place, case))
        lacks = [result for job in jobs if not job.is_claimed for result in job.results()]
        setting = setting_of(place, [self.options.seed])
        return Plan(jobs, rejections, setting, is_shareable(place), describe_lacking(lacks))

    def _replay(self, place: Place, case: str) -> str:
        arguments, options = self.arguments, self.options
        files = [self.path, *(target for target in self.others if target.endswith(".py"))]
        words = ["graphops", "check", *(str(Path(file).absolute()) for file in files)]
        words += ["--inputs", str(Path(arguments.inputs).absolute())] if arguments.inputs else []
        words += [f"--size={text}" for text in arguments.size]
        words += [f"--shape={text}" for text in arguments.shape]
        words += ["--strict"] * options.strict + ["--in-place"] * options.in_place
        return shlex.join([*words, "--place", place.name, "--case", case, f"--seed={options.seed}"])

    def save_test(self, results: Sequence[Result]) -> None:
        if self.arguments.save_test and (wrong := first_wrong(results)):
            place = self._load()[1]
            save_test(self.calls[wrong.case], place, self.options, self.arguments.save_test)
            print(f"saved as a test: {self.arguments.save_test}")


def _parsed(flag: str, example: str, texts: Sequence[str]) -> dict[str, list[int]]:
    found = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not (name and re.fullmatch(r"\d{1,18}" + r"(x\d{1,18})*" * (flag == "shape"), value)):
            raise BadValue(f"with a model, --{flag} is written as in {example}, got {text!r}")
        found[name] = [*map(int, value.split("x"))]
    return found
