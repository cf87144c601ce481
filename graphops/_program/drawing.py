"""A Program as labelled boxes: Graphviz source, or an SVG that needs no Graphviz."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, TypeAlias
from xml.etree.ElementTree import Element, SubElement, tostring

from .nested import argument_types, roles_of
from .operator import Operator, names_used
from .variable import Variable

Kind: TypeAlias = Literal["data", "stored", "op", "gradient"]
COLORS = {"data": "#d6eaff", "stored": "#d9f2dc", "op": "#ffffff", "gradient": "#ffe8d1"}
LARGEST_PICTURE = 500
CHARACTER, LINE, GAP = 7.3, 15, 24


@dataclass(frozen=True)
class Node:
    """`sources` are the positions of the earlier nodes that this one reads."""

    kind: Kind
    label: Sequence[str]
    sources: Sequence[int] = ()

    @property
    def lines(self) -> list[str]:
        return ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in s) for s in self.label]


def nodes_of(ops: Sequence[Operator], variables: Mapping[str, Variable]) -> list[Node]:
    nodes: list[Node] = []
    # The nodes of the variables that are fed or stored.
    given: dict[str, int] = {}

    def add(kind: Kind, label: Sequence[str], sources: Iterable[int] = ()) -> int:
        nodes.append(Node(kind, label, list(dict.fromkeys(sources))))
        return len(nodes) - 1

    def draw(ops: Sequence[Operator], writer: dict[str, int], where: str) -> None:
        for op in ops:
            for name, type in op._input_types.items():
                if name not in writer and name not in given:
                    x = variables[name]
                    kind: Kind = "stored" if x.persistable or x._supply else "data"
                    given[name] = add(kind, [name, str(type)])
            seen = ChainMap(writer, given)
            sources = [seen[name] for name in op._input_types]
            if op._blocks:
                sources = [seen[name] for name in op.input("Cond") + op.input("Tape")]
                sources += draw_blocks(op, seen)
            outputs = [f"{name}: {type}" for name, type in op._output_types.items()]
            node = add(
                "gradient" if op._is_gradient else "op", [op.type + where, *outputs], sources
            )
            writer |= dict.fromkeys(op._output_types, node)

    def draw_blocks(op: Operator, seen: Mapping[str, int]) -> list[int]:
        """A sub-block's ops lie between what they read and the op that holds them."""
        results = []
        for role, block in zip(roles_of(op.type), op._blocks):
            # What a gradient's block reads from the forward one, it gets from the tape.
            names = [*names_used(block.ops), *block._results]
            writer = {name: seen[tape] for tape in op.input("Tape") for name in names}
            writer = {**seen, **writer}
            for name, type, first in zip(block._arguments, argument_types(block), op.input("X")):
                writer[name] = add("data", [name, str(type)], [seen[first]])
            draw(block.ops, writer, f" in {role} of {op.type}")
            results += [writer[name] for name in block._results]
        return results

    draw(ops, {}, "")
    return nodes


def dot(nodes: Sequence[Node]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    lines = ['node [shape=box, style="rounded,filled", fontname=monospace, fontsize=10]']
    for i, node in enumerate(nodes):
        label = "\\n".join(line.translate(escapes) for line in node.lines)
        lines.append(f'n{i} [label="{label}", fillcolor="{COLORS[node.kind]}"]')
        lines += [f"n{source} -> n{i}" for source in node.sources]
    return "\n".join(["digraph Program {", *(f"  {line};" for line in lines), "}", ""])


@dataclass(eq=False)
class _Cell:
    """A place in a row: a node's box, or a gap through which its edges pass to lower rows."""

    node: Node | None
    above: list["_Cell"] = field(default_factory=list)
    x: float = 0
    top: float = 0
    bottom: float = 0

    @property
    def width(self) -> float:
        return CHARACTER * max(map(len, self.node.lines)) + 16 if self.node else 0


def _rows(nodes: Sequence[Node]) -> list[list[_Cell]]:
    """Each op lies below all that it reads, and each input just above its first reader."""
    depths: list[int] = []
    readers = defaultdict(list)
    for node in nodes:
        depths.append(max((depths[source] + 1 for source in node.sources), default=0))
        for source in node.sources:
            readers[source].append(depths[-1])
    rows: list[list[_Cell]] = [[] for _ in range(max(depths, default=0) + 1)]
    cells: dict[tuple[int, int], _Cell] = {}
    for i, node in enumerate(nodes):
        depth = depths[i] if node.sources else min(readers[i], default=1) - 1
        cells[i, depth] = _Cell(node, [cells[source, depth - 1] for source in node.sources])
        for row in range(depth + 1, max(readers[i], default=0)):
            cells[i, row] = _Cell(None, [cells[i, row - 1]])
    for (_, row), cell in cells.items():
        rows[row].append(cell)
    return rows


def _arrange(rows: list[list[_Cell]]) -> None:
    """Put each cell as nearly under its sources as its neighbours allow."""
    top = float(GAP)
    for row, below in zip(rows, [*rows[1:], []]):
        wish = {cell: fmean(source.x for source in cell.above) for cell in row if cell.above}
        for reader in below:
            beside = max((wish[cell] for cell in reader.above if cell in wish), default=0)
            wish = dict.fromkeys(reader.above, beside + 1) | wish
        height = LINE * max((len(cell.node.label) for cell in row if cell.node), default=0) + 10
        # Cells that would overlap form a run, which is centred on what its members wish for.
        runs: list[list[_Cell]] = []
        for cell in sorted(row, key=lambda cell: wish.get(cell, 0)):
            cell.x, cell.top, cell.bottom = wish.get(cell, 0), top, top + height
            runs.append([cell])
            while len(runs) > 1 and (overlap := _overlap(runs[-2][-1], runs[-1][0])) > 0:
                right, left = runs.pop(), runs.pop()
                share = overlap / (len(left) + len(right))
                for member in left + right:
                    member.x += share * (len(left) if member in right else -len(right))
                runs.append(left + right)
        top += height + 1.5 * GAP


def _overlap(left: _Cell, right: _Cell) -> float:
    return left.x + (left.width + right.width + GAP) / 2 - right.x


def svg(nodes: Sequence[Node]) -> str:
    if not 0 < len(nodes) <= LARGEST_PICTURE:
        hint = [f"Up to {LARGEST_PICTURE} are drawn here; see to_dot()."] if nodes else []
        nodes = [Node("op", [f"A Program of {len(nodes)} inputs and ops.", *hint])]
    rows = _rows(nodes)
    _arrange(rows)
    cells = [cell for row in rows for cell in row]
    left = min(cell.x - cell.width / 2 for cell in cells) - GAP
    width = round(max(cell.x + cell.width / 2 for cell in cells) + GAP - left)
    height = round(cells[-1].bottom + GAP)
    picture = Element(
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"{left:.0f} 0 {width} {height}",
        width=str(width),
        style="max-width: 100%; font: 12px monospace; text-anchor: middle",
    )

    def add(tag: str, **attrs: float | str) -> Element:
        spelled = {k: v if isinstance(v, str) else f"{v:.0f}" for k, v in attrs.items()}
        return SubElement(picture, tag, spelled)

    for cell in cells:
        end = cell.top if cell.node else cell.bottom
        for source in cell.above:
            x0, y0, x, y = map(round, (source.x, source.bottom, cell.x, cell.top))
            curve = f"M{x0},{y0} C{x0},{y - GAP} {x},{y0 + GAP} {x},{y} V{end:.0f}"
            add("path", d=curve, fill="none", stroke="#8a8f98")
    for cell in cells:
        if cell.node:
            size = {"width": cell.width, "height": cell.bottom - cell.top, "rx": 6}
            color = COLORS[cell.node.kind]
            add("rect", x=cell.x - cell.width / 2, y=cell.top, fill=color, stroke="#8a8f98", **size)
            for i, line in enumerate(cell.node.lines, 1):
                shade = "#111111" if i == 1 else "#5f6368"
                add("text", x=cell.x, y=cell.top + LINE * i + 1, fill=shade).text = line
    return tostring(picture, encoding="unicode")
