"""The names that real Paddle has. Any other is a typo."""

from pathlib import Path

_, *_paragraphs = Path(__file__).with_suffix(".txt").read_text().split("\n\n")
# By the name of the graphops class, the members of Paddle's.
MEMBERS = {owner: set(names) for owner, *names in map(str.split, _paragraphs)}
# Of all its functions together, since many pass their keywords on, or rename them.
KEYWORDS = MEMBERS.pop("keywords")
