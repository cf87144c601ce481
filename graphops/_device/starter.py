"""A C file to start the kernels of an op from."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import jinja2

from .._arguments import alternatives
from .._declare.attributes import Attribute, is_sequence
from .._declare.gradient import gradient_of
from .._declare.opdef import OpDef
from .._dtypes import DType, is_float
from .native import INCLUDE_DIR, default_symbol, identifier

_TAKEN_NAMES = """auto bool break call case char const continue default do double else enum extern
float for goto if inline int long register restrict return short signed sizeof static struct switch
typedef union unsigned void volatile while asm typeof true false linux unix NULL NAN INFINITY
int64_t go_attr go_attribute go_count go_dtype go_find go_tensor"""
# By Python type, the C type of an attribute and the member that holds it.
_SCALARS = {
    bool: ("int64_t ", "->ints[0]"),
    int: ("int64_t ", "->ints[0]"),
    float: ("double ", "->floats[0]"),
    str: ("const char *", "->text"),
}


def starter(op: OpDef, dtype: DType) -> str:
    has_gradient = op.differentiable_inputs and is_float(dtype)
    kernels = [op, gradient_of(op)] if has_gradient else [op]
    source = inspect.getsource(op.body)
    template: jinja2.Template = jinja2.Template(
        Path(INCLUDE_DIR, "starter.c.j2").read_text("utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return template.render(
        quoted=_quoted,
        symbol=default_symbol,
        op=op,
        file=f"{identifier(op.type)}.c",
        dtype=dtype.name,
        # A backslash at the end of a comment would swallow the next line.
        formula=[line.rstrip("\\ ") for line in source[source.find("def ") :].splitlines()],
        kernels={kernel.type: [*_declarations(kernel)] for kernel in kernels},
    )


def _declarations(op: OpDef) -> Iterator[str]:
    taken = set(_TAKEN_NAMES.split())

    def variable(name: str) -> str:
        name = identifier(name.replace("@GRAD", "_grad"))
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    for side, slots in (("inputs", op.inputs), ("outputs", op.outputs)):
        for slot in slots:
            name, where = variable(slot.name), f"call->{side}, {_quoted(slot.name)}"
            remark = "  // may be NULL" if slot.is_optional else ""
            yield f"const go_tensor *{name} = go_find({where});{remark}"
            if slot.is_list:
                yield f"int64_t {variable(name + '_count')} = go_count({where});"
    for attribute in op.attributes:
        (kind, member), name = _spelling(attribute), variable(attribute.name)
        remark = str(attribute).partition(": ")[2]
        yield f"{kind}{name} = go_attribute(call, {_quoted(attribute.name)}){member};  // {remark}"


def _quoted(text: str) -> str:
    """A string literal, for both C and Python."""
    return json.dumps(text, ensure_ascii=False)


def _spelling(attribute: Attribute) -> tuple[str, str]:
    kind, *others = alternatives(attribute.annotation)
    if others or is_sequence(kind):
        return "const go_attr *", ""
    if get_origin(kind) is Literal:
        kind = type(get_args(kind)[0])
    return _SCALARS.get(kind, ("go_dtype ", "->ints[0]"))
