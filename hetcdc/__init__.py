"""Heterogeneous Coded Distributed Computing: a shuffle engine for slow networks and unequal machines."""

from importlib import import_module
from typing import TYPE_CHECKING

from hetcdc.errors import HetcdcError
from hetcdc.jobs import Chain, Job
from hetcdc.jobs.histogram import Histogram

if TYPE_CHECKING:
    from hetcdc.api import Cluster
    from hetcdc.jobs.in_process import run_in_process

__all__ = ["Chain", "Cluster", "HetcdcError", "Histogram", "Job", "__version__", "run_in_process"]
__version__ = "0.1.0"
_LAZY = {"Cluster": "hetcdc.api", "run_in_process": "hetcdc.jobs.in_process"}


def __getattr__(name: str) -> object:
    """Every child process imports this package, and needs neither gRPC nor numpy."""
    if name not in _LAZY:
        raise AttributeError(f"module 'hetcdc' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
