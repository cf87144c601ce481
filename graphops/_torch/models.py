"""A PyTorch module as a Model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map

from .._errors import BadType, BadValue, Unsupported
from .._model import Model
from .._program.program import Program, data, program_guard
from .._program.variable import Variable
from .._runtime.scope import Scope
from .arrays import dtype_of, to_array
from .exporting import export, stored_inputs
from .from_aten.graph import add_graph, without_aliased_writes
from .from_aten.sizes import fixed


def import_model(module: Any, example_inputs: Any = None, dynamic_shapes: Any = None) -> Model:
    """From an `ExportedProgram`, or from a module and its arguments: a tuple, a dict or a tensor.

    `dynamic_shapes` is `torch.export`'s. By default every size that the module lets vary does.
    """
    if isinstance(module, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise BadValue("an ExportedProgram has its dynamic shapes already")
        return _model(without_aliased_writes(module))
    if not isinstance(module, torch.nn.Module):
        raise BadType(f"expected a module or an ExportedProgram, got {type(module).__name__}")
    if example_inputs is None:
        raise BadValue("a module needs example inputs")
    given = (example_inputs,) if torch.is_tensor(example_inputs) else example_inputs
    if not isinstance(given, Mapping | tuple | list):
        raise BadType(f"example_inputs must be a tuple, a dict or a tensor, got {given!r:.60}")
    # Export takes one tensor that is given twice for one input, and marks the tensors that it gets.
    given = dict(given) if isinstance(given, Mapping) else tuple(given)
    given = tree_map(lambda x: x.detach().clone() if torch.is_tensor(x) else x, given)
    args, kwargs = ((), given) if isinstance(given, dict) else (given, {})
    if dynamic_shapes is None:
        sizes = torch.export.ShapesCollection()
        for x in filter(torch.is_tensor, torch.utils._pytree.tree_leaves(given)):
            sizes[x] = dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO)
        dynamic_shapes = sizes
    # Or an example with a batch of one would fix the batch at one.
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        return _model(export(module, args, kwargs=kwargs, dynamic_shapes=dynamic_shapes))


def _model(exported: Any) -> Model:
    program, scope, stored = Program(), Scope(), stored_inputs(exported)
    block, specs = program.global_block(), exported.graph_signature.input_specs
    # Tied weights are one parameter.
    made: dict[int, Variable] = {}
    inputs: list[Variable] = []

    def variable(node: Any, name: str | None) -> Variable | None:
        like = node.meta.get("val")
        if isinstance(like, torch.SymInt):
            raise Unsupported(f"the input {node.name} is a dynamic number; pass it as a tensor")
        if not torch.is_tensor(like):
            return None
        if name is None:
            inputs.append(data(node.name, [*map(fixed, like.shape)], dtype_of(like)))
            return inputs[-1]
        if id(x := stored[name]) not in made:
            if isinstance(x, torch.nn.Parameter):
                own = block.create_parameter(name, x.shape, dtype_of(x), trainable=x.requires_grad)
            else:
                own = block._create_stored(name, x.shape, dtype_of(x), None)
            made[id(x)], scope[name] = own, to_array(x)
        return made[id(x)]

    with program_guard(program, Program()):
        nodes = exported.graph.find_nodes(op="placeholder")
        results = add_graph(exported, [variable(x, spec.target) for x, spec in zip(nodes, specs)])
        outputs = [y for y in results if isinstance(y, Variable)]
    return Model(program, scope, inputs, outputs)
