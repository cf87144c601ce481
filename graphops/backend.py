"""What a compiler or a new primitive imports, beside `graphops` and `graphops.formula`.

Provisional: these names follow the IR, and may change with it.
"""

from ._c_compiler import CCompiler
from ._declare.slots import members
from ._dtypes import DTYPES, compute_type, convert, is_narrow, saturating_type, uint8
from ._errors import BadValue, OutOfMemory, PlaceError, Unsupported
from ._ir.autodiff import CustomGradient
from ._ir.dims import Shape, padded, with_size
from ._ir.effects import Check
from ._ir.primitives import scalars
from ._ir.primitives.bases import Arithmetic, Elementwise
from ._ir.primitives.boxes import Suppress
from ._ir.primitives.indexing import Argsort, Gather, Scatter
from ._ir.primitives.matrices import Elimination, Factor, Pivots, Substitute
from ._ir.primitives.movement import Affine, Concat, Fold, Movement, Overwrite, Reshape, View
from ._ir.primitives.reductions import UFUNCS, Contract, Reduce, Scan, identity
from ._ir.primitives.scalars import Cast, Const, Iota, Map
from ._ir.rounding import Format, ValueWithError
from ._ir.symbols import as_kind, cached_by_size, computed, dict_by_size
from ._ir.tensor import Input, Primitive, no_rule, topological_order
from ._kernel_cache import DiskCache, digest
from ._runtime.commit import StagedRunner
from ._runtime.place import Call, Graph, Runner, usable_cores, verify
from ._runtime.profile import KernelRun

# fmt: off
__all__ = [  # noqa: RUF022 - by topic
    "Call", "Graph", "KernelRun", "Runner", "StagedRunner", "members", "usable_cores", "verify",
    "Arithmetic", "Elementwise", "Format", "Movement", "Primitive", "ValueWithError", "no_rule",
    "Argsort", "Cast", "Concat", "Const", "Contract", "CustomGradient", "Fold", "Gather", "Input",
    "Iota", "Map", "Reduce", "Reshape", "Scan", "Scatter", "Suppress", "View", "scalars",
    "Elimination", "Factor", "Pivots", "Substitute", "Overwrite",
    "Affine", "Shape", "UFUNCS", "identity", "padded", "topological_order", "with_size",
    "Check", "as_kind", "cached_by_size", "computed", "dict_by_size",
    "DTYPES", "compute_type", "convert", "is_narrow", "saturating_type", "uint8",
    "CCompiler", "DiskCache", "digest",
    "BadValue", "OutOfMemory", "PlaceError", "Unsupported",
]
# fmt: on
