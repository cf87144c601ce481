"""What is released stays: names, signatures, op slots and defaults, case ids, flags, JSON keys."""

import json

import pytest
from surface import SNAPSHOT, breaks, parameters, surface


def test_the_surface_only_grows():
    pytest.importorskip("torch", reason="needs the torch extra")
    pytest.importorskip("onnx", reason="needs the onnx extra")
    assert breaks(json.loads(SNAPSHOT.read_text()), surface()) == []


@pytest.mark.parametrize(
    ("later", "is_compatible"),
    [
        (lambda x, axis=0, *, new=1: None, True),
        (lambda x=None, axis=0: None, True),
        (lambda x, dim=0: None, False),
        (lambda x, axis=1: None, False),
        (lambda x, *, axis=0: None, False),
        (lambda x, new=1, axis=0: None, False),
        (lambda x, axis=0, *, new: None, False),
    ],
)
def test_only_additions_are_compatible(later, is_compatible):
    released = {"f": parameters(lambda x, axis=0: None)}
    assert (not breaks(released, {"f": parameters(later)})) == is_compatible
