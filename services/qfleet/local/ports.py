"""Loopback ports."""

import socket
from contextlib import ExitStack

LOOPBACK = "127.0.0.1"


def free_ports(*preferred: int | None) -> list[int]:
    """Distinct free ports: each preferred one if it is still free, and otherwise any."""
    with ExitStack() as held:
        return [held.enter_context(_listen(port)).getsockname()[1] for port in preferred]


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError:
        return socket.create_server((LOOPBACK, 0))
