"""gRPC as this project uses it: mutual TLS, shared channels, and errors that keep their meaning."""

import os

# gRPC reads these when it is imported. Its own log lines repeat, cryptically, the errors that we report.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

MAX_MESSAGE_BYTES = 1 << 30
MESSAGE_OVERHEAD_BYTES = 14
"""What gRPC and HTTP/2 put in front of a message."""
KEEPALIVE_S = 10
_PING_TIMEOUT_S = 90
"""A ping waits behind all the data that is queued, and a slow network may take long over that."""
HEARTBEAT_S = 1.0
SILENCE_S = 15.0
"""A worker that has missed its heartbeats for this long counts as gone."""
HANDLER_ERROR = "hetcdc-error"
"""Trailing metadata that tells a service's own errors from those of the connection."""

OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", KEEPALIVE_S * 1000),
    ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_S * 1000),
    ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_S * 1000),
    ("grpc.http2.max_pings_without_data", 0),
]
