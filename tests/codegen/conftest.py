import pytest

from graphops_codegen.schedule import planes


@pytest.fixture
def small_planes(monkeypatch):
    monkeypatch.setattr(planes, "SMALLEST_TEMPORARY", 0)
    monkeypatch.setattr(planes, "SMALLEST_BLOCK", 64)
