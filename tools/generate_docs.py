"""Write docs/ops.md and graphops/ops.pyi from the declarations of the built-in ops."""

import argparse
import inspect
import math
import re
import sys
from collections import defaultdict
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import jinja2
import numpy as np

from graphops._arguments import alternatives
from graphops._declare.attributes import REQUIRED, Attribute, is_sequence
from graphops._declare.opdef import OpDef
from graphops._declare.registry import all_ops
from graphops._declare.slots import Slot
from graphops._dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType, names
from graphops._program.sizes import SIZED_ATTRIBUTES

ROOT = Path(__file__).resolve().parent.parent
TARGETS = {"ops.md.j2": ROOT / "docs/ops.md", "ops.pyi.j2": ROOT / "graphops/ops.pyi"}
GROUPS = {ALL: "all", NUMBERS: "numbers", INTEGERS: "integers", FLOATS: "floats"}


def dtype_names(dtypes: tuple[DType, ...]) -> str:
    return {frozenset(k): v for k, v in GROUPS.items()}.get(frozenset(dtypes)) or names(dtypes)


def listed_slots(slots: tuple[Slot, ...]) -> str:
    described = [f"`{s}`" + (f" ({dtype_names(s.dtypes)})" if s.dtypes else "") for s in slots]
    return ", ".join(described) or "none"


def annotation(hint: Any, *, is_size: bool = False) -> str:
    """What a caller may pass for an attribute of this type."""
    if len(options := alternatives(hint)) > 1:
        return " | ".join(dict.fromkeys(annotation(x, is_size=is_size) for x in options))
    if is_sequence(hint):
        item = annotation(get_args(hint)[0], is_size=is_size)
        return f"Sequence[{item}] | {item}"
    if get_origin(hint) is Literal:
        return f"Literal[{', '.join(map(repr, get_args(hint)))}]"
    if (get_origin(hint) or hint) is np.dtype:
        return "DTypeLike"
    return "None" if hint is NoneType else str(hint.__name__) + " | Variable" * is_size


def default(attribute: Attribute, equals: str) -> str:
    value = attribute.default
    if value is REQUIRED:
        return ""
    if isinstance(value, float) and not math.isfinite(value):
        return f'{equals}float("{value}")'
    return equals + repr(value.name if isinstance(value, np.dtype) else value)


def slot_type(slot: Slot, container: str, item: str = "Variable") -> str:
    return (f"{container}[{item}]" if slot.is_list else item) + " | None" * slot.is_optional


def parameters(op: OpDef, *, typed: bool) -> list[str]:
    equals = " = " if typed else "="
    inputs = [
        name
        + (f": {slot_type(slot, 'Sequence', '_Operand')}" if typed else "")
        + (f"{equals}None" if parameter.default is None else "")
        for (name, parameter), slot in zip(inspect.signature(op.body).parameters.items(), op.inputs)
    ]
    attributes = [
        a.parameter
        + (f": {annotation(a.annotation, is_size=a.name in SIZED_ATTRIBUTES)}" if typed else "")
        + default(a, equals)
        for a in op.attributes
    ]
    keywords = attributes + ["out: _Targets = None"] * typed
    return inputs + ["*"] * bool(keywords) + keywords


def result(op: OpDef) -> str:
    types = [slot_type(slot, "list") for slot in op.outputs]
    return types[0] if len(types) == 1 else f"tuple[{', '.join(types)}]"


def choices(op: OpDef) -> str:
    return "; ".join(
        f"`{a.name}` is " + " or ".join(f"`{value!r}`" for value in get_args(a.annotation))
        for a in op.attributes
        if get_origin(a.annotation) is Literal
    )


def prose(text: str) -> str:
    """Markdown in which a formula's stars and bars stay as they are."""
    return re.sub(r"(`[^`]*`)|[*|<]", lambda match: match[1] or "\\" + match[0], text)


def render() -> dict[Path, str]:
    families: dict[str, list[OpDef]] = defaultdict(list)
    for op in sorted(all_ops().values(), key=lambda op: (op.body.__module__, op.name)):
        package, _, module = op.body.__module__.partition(".")
        if package == "graphops_op_defs":
            families[module].append(op)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT / "tools/templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    functions = dtype_names, listed_slots, parameters, result, choices, prose
    helpers = {function.__name__: function for function in functions}
    return {
        path: environment.get_template(name).render(families=families, **helpers)
        for name, path in TARGETS.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only report files that are stale")
    check = parser.parse_args().check
    for path, text in render().items():
        if not check:
            path.write_text(text, "utf-8")
        elif not path.exists() or path.read_text("utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is stale; run: python tools/generate_docs.py")


if __name__ == "__main__":
    main()
