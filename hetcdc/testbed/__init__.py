"""A real cluster on one machine, for trying, testing and measuring: on loopback, or on a shaped network."""

from hetcdc.testbed.cluster import Cluster, start_cluster
from hetcdc.testbed.network import Network, Shape, Traffic, why_unavailable

__all__ = ["Cluster", "Network", "Shape", "Traffic", "start_cluster", "why_unavailable"]
