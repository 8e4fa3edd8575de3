import resource
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def room_for(size):
    """Acts as a full disk: no file can grow beyond `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python 3.11 would keep the cut-off bytecode of a module first imported here, and fail on it.
    with patch.object(sys, "dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
