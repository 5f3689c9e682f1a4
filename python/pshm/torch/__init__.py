"""pshm for PyTorch. Importing this registers the backend `"pshm"` with `torch.distributed`."""

from . import _backend as _backend
from ._loader import DataLoader

__all__ = ["DataLoader"]
