"""A case's id, in words."""

import re

from .case import PREFIX
from .values import PATTERNS
from .variants import MIXED

# Tried in order, on a whole id and then on each of its parts.
_PARTS = {
    r"sample(\d+)": "the op's declared sample {0}",
    r"call(\d+)": "call {0} of the model's run, on the values that it had there",
    "example": "the example inputs, with their own values",
    "largest": "the file's inputs, at the largest sizes that were tried",
    r"(\d+)to(\d+)": "the first sample, with its size {0} changed to {1}",
    "large": "the first sample, grown past 65,536 elements",
    "cube": "the first sample, with all its sizes equal",
    "0-d": "inputs of rank zero",
    "6-d": "inputs of rank six",
    r"(.+):many": "the list {0} has dozens of members",
    r"(.+)-(scalar|row|column)": "{0} broadcast from one {1}",
    r"(.+)-empty-members": "the list {0} has empty members",
    "batched": "one more leading axis",
    MIXED: "float32 parameters beside a half input",
    r"(.+\]):1": "axis {0} broadcast",
    r"(.+\]):(.+)": "axis {0} as long as {1}",
    r"(.+):none": "no {0}",
    r"(.+):(\d+)-d": "{0} cut to its last {1} axes",
    r"(.+):all-axes": "{0} with every leading axis",
    r"(.+):(bool|u?int\d+|float32)": "{0} as {1}",
    r"(.+)=(.+)": "{0} = {1}",
}


def explain(case_id: str) -> str:
    """Empty for an id that is not of a generated case."""
    if match := re.fullmatch(rf"{PREFIX}(\d+):(.*)", case_id):
        return f"sample {match[1]}, with " + "; ".join(map(_part, match[2].split(",")))
    # The commas of `dilations=2,1` part no words.
    return "; ".join(filter(None, map(_part, re.split(r",(?![\d-])", case_id))))


def _part(word: str) -> str:
    target, _, name = word.rpartition(":")
    if name in PATTERNS:
        return PATTERNS[name] + (target and f", in {target} alone")
    for form, meaning in _PARTS.items():
        if match := re.fullmatch(form, word):
            return meaning.format(*match.groups())
    return ""
