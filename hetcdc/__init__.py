"""Heterogeneous Coded Distributed Computing: a shuffle engine for slow networks and unequal machines."""

from hetcdc.errors import HetcdcError

__all__ = ["HetcdcError", "__version__"]
__version__ = "0.1.0"
