from dataclasses import replace

import pytest

import graphops as go


@pytest.fixture(params=["opencl", "cuda"])
def place(request):
    try:
        return go.Executor(request.param).place
    except go.GraphOpsError as error:
        pytest.skip(str(error))


@pytest.fixture
def eager_place(place):
    """A place that takes the paths for large tensors at any size."""
    place.target = replace(place.target, small=0, threads=4096)
    return place
