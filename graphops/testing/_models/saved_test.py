"""One call of a model as a test that needs no model."""

import os
from pathlib import Path

import jinja2

from ..._declare.gradient import gradient_of
from ..._errors import BadPath, BadValue
from ..._program.program import Program, program_guard
from ..._runtime.place import Place
from ..._runtime.scope import Scope
from ..._saving.folder import save
from .._calls.instance import generator
from .._calls.invocation import Invocation
from .._check import files_for
from .._options import Options
from .recording import ModelCall

_TEMPLATE = Path(__file__).with_name("templates") / "test.py.j2"


def require_test_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or Path(path).suffix != ".py":
        raise BadValue(f"a test must be named *.py, got {path!r:.80}")
    return Path(path)


def save_test(
    call: ModelCall, place: Place, options: Options, path: str | os.PathLike[str]
) -> None:
    """The data is a saved Program of that one op, with its inputs as the values."""
    file, program, scope = require_test_path(path), Program(), Scope()
    op, arrays, block = call.op, call.inputs, program.global_block()
    if call.is_gradient:
        forward = Invocation(op, arrays, call.attrs)
        op, arrays = gradient_of(op), forward.backward(forward.cotangents(generator(0))).arrays
    names = {slot: [f"{slot}.{i}" for i in range(len(xs))] for slot, xs in arrays.items()}
    for slot, xs in arrays.items():
        for name, x in zip(names[slot], xs):
            block.create_var(name, x.shape, x.dtype, persistable=True)
            scope[name] = x
    with program_guard(program):
        block._append(op, names, {}, call.attrs)
    folder = file.with_name(f"{file.stem}_data")
    words = [*files_for(call.op, place), "--place", place.name, "--seed", str(options.seed)]
    words += ["--strict"] * options.strict + ["--in-place"] * options.in_place
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    environment.filters["literal"] = ascii
    template = environment.from_string(_TEMPLATE.read_text("utf-8"))
    save(folder, program, scope)
    try:
        file.write_text(template.render(origin=str(call.origin), folder=folder.name, words=words))
    except OSError as error:
        raise BadPath(f"cannot write {file}: {error.strerror}") from None
