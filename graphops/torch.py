"""graphops ops inside PyTorch, and PyTorch functions under the graphops checker."""

from ._torch.checking import check_function
from ._torch.library import custom_op

__all__ = ["check_function", "custom_op"]
