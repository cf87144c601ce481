"""Times and speed-ups over sizes, as an SVG file that needs no other."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from .row import Row, in_units

# Okabe and Ito's, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73")
WIDTH, HEIGHT = 600, 200


class Series(NamedTuple):
    name: str
    colour: str
    # For each size, the three quartiles.
    values: Sequence[Sequence[float]]


class Panel(NamedTuple):
    """It has a logarithmic scale, from its first tick to its last."""

    heading: str
    series: Sequence[Series]
    ticks: Mapping[float, str]

    def y(self, value: float) -> float:
        low, high = min(self.ticks), max(self.ticks)
        return round(HEIGHT * math.log(high / value) / math.log(high / low), 1)


def as_svg(title: str, rows: Sequence[Row]) -> str:
    rows = sorted(rows, key=lambda row: row.bytes)
    own, *others = colours = dict(zip(rows[0].seconds, COLOURS))
    times = [
        Series(
            name, colour, [statistics.quantiles(x.seconds[name], method="inclusive") for x in rows]
        )
        for name, colour in colours.items()
    ]
    if len(floor := [[row.least] * 3 for row in rows if row.least]) == len(rows):
        times.append(Series("roofline", "#777777", floor))
    ratios = [Series(name, colours[name], [row.ratio(name) for row in rows]) for name in others]
    panels = [
        Panel("Time of one call", times, _ticks(times, 10, in_units)),
        Panel(f"Speed-up of {own}", ratios, _ticks(ratios, 2, "{:g}".format, 1)),
    ]
    xs = [round(WIDTH * (i + 0.5) / len(rows), 1) for i in range(len(rows))]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("plot.svg.j2")
    return template.render(title=title, rows=rows, xs=xs, panels=panels, width=WIDTH, height=HEIGHT)


def _ticks(
    series: Sequence[Series], base: int, label: Callable[[float], str], *shown: float
) -> dict[float, str]:
    """Powers of `base`, or of 10 if those would be crowded, around the values and `shown`."""
    values = [*shown, *(x for each in series for quartiles in each.values for x in quartiles)]
    base = 10 if max(values) / min(values) > base**7 else base
    low, high = math.floor(math.log(min(values), base)), math.floor(math.log(max(values), base))
    return {base**power: label(base**power) for power in range(low, high + 2)}
