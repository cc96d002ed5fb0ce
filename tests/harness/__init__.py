"""Real PostgreSQL clusters and real HTTP receivers, for the tests, the demo and the benchmarks."""

from .cluster import LOOPBACK_CONFIG, Cluster
from .database import Database, Endpoint
from .install import ROOT, Install
from .receiver import Receiver
from .replies import Drip, Endless, Hang, Raw, Reply, Request, Reset
from .system import free_port
from .tls import Authority
from .waiting import holds_for, wait_for

__all__ = [
    "LOOPBACK_CONFIG",
    "ROOT",
    "Authority",
    "Cluster",
    "Database",
    "Drip",
    "Endless",
    "Endpoint",
    "Hang",
    "Install",
    "Raw",
    "Receiver",
    "Reply",
    "Request",
    "Reset",
    "free_port",
    "holds_for",
    "wait_for",
]
