"""What the stubs of every framework need from a pytest run."""

import pytest

from .._errors import GraphOpsError
from .._runtime.place import Place
from .._runtime.places import as_place


def chosen_place(config: pytest.Config) -> Place:
    """The place of `--graphops-place`. Ask once the conftest.py files, which may define it, ran."""
    try:
        return as_place(config.known_args_namespace.graphops_place)
    except GraphOpsError as error:
        raise pytest.UsageError(
            f"--graphops-place: {error}. A place of your own must be installed, "
            "or be defined or imported in a conftest.py"
        ) from None
